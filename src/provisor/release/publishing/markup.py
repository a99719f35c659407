"""The HTML pages of a static index and of the pages branch, with every value escaped."""

from provisor.support.errors import Location, UsageError
from provisor.support.files import data_dir, display, read_text
from provisor.support.templates import Templates


def render_page(templates: Templates, name: str, /, **values: object) -> bytes:
    import jinja2

    path = data_dir(templates.kind) / f"{name}.j2"
    if templates.replacements and (templates.replacements / path.name).is_file():
        path = templates.replacements / path.name
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    try:
        return environment.from_string(read_text(path)).render(values).encode()
    except jinja2.TemplateError as error:
        where = Location(display(path), getattr(error, "lineno", 1))
        raise UsageError(f"{str(error).rstrip('.')}. This template can use: {', '.join(values)}.", where) from None
