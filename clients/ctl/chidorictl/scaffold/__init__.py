"""Makes the project that `chidorictl init` writes.

A project is the files of `templates/common` and of one language's folder, together with what `supplies` gets from the
place that this chidorictl was installed from. After you change a template's agent, run `scripts/record-templates`.
"""
