"""The tasks extension: a call that goes on after its request has been answered.

A task's state is a record in the store (`state`). It runs in passes (`passes`), each an ordinary
round of its call, which ends with the result or with questions. DBOS (`engine`) gives each pass to
one process, and to another if that one dies.
"""
