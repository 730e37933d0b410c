# https://github.com/pydantic/pydantic/issues/8239
# bad: pydantic==2.5.2
# good: pydantic==2.6.0
# python: 3.12
# culprit: pydantic-core's CallValidator hides its function from the garbage collector, so a cycle
#   through a @validate_call method is never collected (fixed by pydantic-core pull 1100)
from pydantic import validate_call


class Account:
    @validate_call
    def deposit(self, amount: int):
        return amount


def step(i):
    Account().deposit(i)
