"""Requests for a yes that wait in the store, from the call to the result.

A request says whose yes it needs: its caller's own, where the host cannot ask, or that of other
people, under an `Approval` rule. To follow one, read in this order:

- `request`, `states`: what a request is, and the table of its states.
- `opening`: what the gate calls. With `finding` it looks for the request of an equal call, with
  `drafting` it makes a new one, and with `waiting` it ends the call until there is an answer.
- `requests`, `rows`: each change of a request, as one transaction.
- `changes`: what goes with a change, and what falls due while a request waits: its escalation, its
  reminder, and its end if another write has taken one of its `once_keys`.
- `actions`: what a person can do. The `inbox`, the local page and the `card` all call it.
- `standing`, `views`: the words for a request's state, and all else that those three show.
- `approved_runs`: the task that runs a write which other people have approved.
- `messages`, `notices`: what the model and the approvers are told.

`service` joins these to one run of a server.
"""
