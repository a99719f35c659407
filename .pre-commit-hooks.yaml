# Both always run: a template, pyproject.toml or a deleted file can outdate them as well as the manifest can.
- id: provisor-pipelines
  name: pipelines match the manifest
  description: Fails with a diff if `provisor ci generate` would change a file.
  entry: provisor ci generate --check --quiet
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: 3.2.0
- id: provisor-lock
  name: provisor.lock matches the manifest
  description: Fails if the manifest needs a package that the lock does not pin. It uses no network.
  entry: provisor lock --check --quiet
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: 3.2.0
