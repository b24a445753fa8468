"""Telling people apart, when callers and approvers may sign in in different ways."""

from mcptoolforge._approvals.config import InboxConfig
from mcptoolforge._approvals.forms import InboxRefusedError
from mcptoolforge._approvals.viewers import Viewer, ViewerRole
from mcptoolforge._rules.approvers import names_of
from mcptoolforge._run.callers import Caller, Principal
from mcptoolforge._run.run import logger


def person_of(caller: Caller, config: InboxConfig) -> str | None:
    if config.identify is None or caller.principal is None:
        return None
    try:
        person = config.identify(caller.principal)
    except Exception:
        logger.exception("Inbox(identify=) failed")
        return None
    if not (person is None or isinstance(person, str)):
        logger.error("Inbox(identify=) must give a string or None, not %s.", type(person).__name__)
        return None
    return person or None


def name_for_rules(person: str | None, config: InboxConfig) -> str | None:
    return person and person.removeprefix(config.subject_prefix)


def names_of_approver(
    principal: Principal | None, person: str | None, config: InboxConfig, session: str | None
) -> frozenset[str]:
    """The built-in `identify` may call a token's owner by address. Their subject still counts."""
    names = names_of(principal, name_for_rules(person, config))
    return names | names_of(principal, None) if config.subject_prefix and session else names


def viewer_of(caller: Caller, config: InboxConfig, way: str, session: str | None) -> Viewer:
    person, scopes = person_of(caller, config), caller.scopes or frozenset()
    if config.identify and person is None:
        raise InboxRefusedError(
            403,
            "You have signed in, but this server cannot tell which person you are. Its operator "
            "can correct Inbox(identify=).",
            sign_in="login" if session else "token",
        )
    who = caller.name, caller.identity, person, scopes, session
    names = names_of_approver(caller.principal, person, config, session)
    can_settle = config.settle in scopes
    viewer = Viewer(
        ViewerRole.PERSON, way, *who, can_settle, names=names, claimed_names=caller.names
    )
    if config.subject_prefix and session and caller.principal:
        return viewer._replace(person_by_subject=config.subject_prefix + caller.principal.subject)
    return viewer
