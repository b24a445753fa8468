"""What only the people who decide may read of a request.

Those people see more than the trail may hold: a file's old text, and text that looks like a
password but could be something else. A request's row holds only what the trail may hold. While the
request is open, the row also holds the full text, encrypted.
"""

import json

from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._secrets.keys import find_keys
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._secrets.records import RecordMasker
from mcptoolforge._store.sealing import MissingKeyError
from mcptoolforge._store.store import Store
from mcptoolforge._writes.wording.question import for_history

_LACKS_THE_KEY = (
    "A part of this request is not shown, since it is encrypted with a key that this process "
    "lacks. It cannot be approved here."
)


def for_the_store(request: YesRequest, masker: Masker, store: Store) -> YesRequest:
    """`masker` has masked the arguments of the request's call."""
    about = request.about
    record = RecordMasker(masker.json_for_record(about.arguments))
    question = record.quoting(masker.for_record(request.question))
    preview = record.quoting(masker.for_record(for_history(about.preview)))
    whole = [request.question, about.arguments, about.preview]
    if [question, record.arguments, preview] == whole:
        return request
    sealed = store.sealer("request").seal(json.dumps(whole))
    about = about._replace(arguments=record.arguments, preview=preview, sealed=sealed)
    return request._replace(question=question, about=about)


def opened(request: YesRequest, store: Store) -> YesRequest:
    """The request with its encrypted parts in plain text. It must not be stored in this form."""
    if request.about.sealed is None:
        return request
    if not find_keys(store.database.location, may_create=False):
        raise MissingKeyError
    text = store.sealer("request", request.server).open(request.about.sealed)
    question, arguments, preview = json.loads(str(text))
    about = request.about._replace(arguments=arguments, preview=preview)
    return request._replace(question=question, about=about)


def opened_or_with_warning(request: YesRequest, store: Store) -> YesRequest:
    """One request that cannot be opened must not keep a whole list from being shown."""
    try:
        return opened(request, store)
    except MissingKeyError:
        return request._replace(warning=f"{_LACKS_THE_KEY}\n\n{request.warning or ''}".strip())
