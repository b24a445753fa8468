"""What an argument means to a rule.

A rule is about what a value does, and not about how it is spelled. So a path, a URL, a shell
command or a SQL text has several *readings*: `/proj/src/../a` is also `/proj/a`, and `ls; rm a` is
also `ls` and `rm a`. The rules are judged on each reading, and the strictest result wins.

A condition compares text, so each reading is given to it in the *spelling* of its own literals. If
`/tmp` is a link and a condition says `/tmp/proj/`, it sees `/private/tmp/proj/a` as `/tmp/proj/a`.

`arguments` finds the values that have a kind. `paths`, `urls`, `commands` and `sql` each read one
kind. `readings` puts the readings of a call's values together.
"""
