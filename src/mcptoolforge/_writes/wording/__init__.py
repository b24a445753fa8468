"""The text of a confirmation. Arguments come from a model, so they are only ever shown as text.

question.py    one question, in the forms that the trail, a host, a page and a list need
default.py     the question of a tool whose author has worded none
authored.py    the question from a template, a function or `ctx.confirm`
preview.py     an author's table or diff
diffs.py       the difference between two texts
markdown.py    keeping a value as text in a host that renders Markdown
bounded.py     as much of a long question as fits a dialog, and where the rest is
    whole_page.py  the page on this machine that shows all of it
"""
