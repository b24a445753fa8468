"""The names of the tools that a server adds for approvals."""

STATUS_TOOL = "list_approval_requests"
WITHDRAW_TOOL = "withdraw_approval_request"
# Only the confirmation card calls this tool.
CARD_TOOL = "mcptoolforge_card"
