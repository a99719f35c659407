"""The rules that apply to every kind of package."""
