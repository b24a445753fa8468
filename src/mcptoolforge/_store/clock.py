"""The time as one server and its store see it. The test client can move it."""

import time


class Clock:
    def __init__(self) -> None:
        # Seconds ahead of the machine's clock, and of the database's.
        self.ahead = 0.0

    def now(self) -> float:
        return time.time() + self.ahead

    def in_sql(self, database_time: str) -> str:
        return f"({database_time} + {self.ahead!r})" if self.ahead else database_time
