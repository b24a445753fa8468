"""Extensions of the protocol. Each adds its capability and its methods to the dispatcher."""
