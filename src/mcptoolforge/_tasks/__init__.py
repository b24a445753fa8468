"""The tasks extension: a call that goes on after its request has been answered.

A task is a record in the store (`record`, `rows`). It runs in passes (`runner`), each an ordinary
round of its call, which ends with the result or with questions. DBOS (`engine`) gives each pass to
one process, and to another if that one dies. What a pass does is the task's job (`jobs`).
"""
