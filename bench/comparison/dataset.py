"""Small, seeded tasks with hidden tests. Each asks for one script of a shared project."""

import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SEED = 50
CASES = 5
# The first task and each tenth after it get a wrong solution.
WRONG_EVERY = 10

# What is asked, the answer in the shell's arithmetic, and the same in Python for the tests.
KINDS: list[tuple[str, str, Callable[[int, int, int], int]]] = [
    ("x times {a}, plus {b}", "x * {a} + {b}", lambda x, a, b: x * a + b),
    ("x plus {b}, modulo {a}", "(x + {b}) % {a}", lambda x, a, b: (x + b) % a),
    (
        "x rounded up to a multiple of {a}, less {b}",
        "(x + {a} - 1) / {a} * {a} - {b}",
        lambda x, a, b: -(-x // a) * a - b,
    ),
    (
        "{a} times the distance of x from {b}",
        "{a} * (x > {b} ? x - {b} : {b} - x)",
        lambda x, a, b: a * abs(x - b),
    ),
    (
        "the sum of the numbers from {a} to x plus {b}",
        "(x + {b} + {a}) * (x + {b} - {a} + 1) / 2",
        lambda x, a, b: sum(range(a, x + b + 1)),
    ),
]

TESTS = """\
# Run in the project. It writes a JUnit report to the path that it is given.
status=0
check() {{
    failure=
    [ "$(sh {name}.sh "$1")" = "$2" ] || failure='<failure message="a wrong answer"/>' status=1
    echo "<testcase classname='{name}' name='of_$1'>$failure</testcase>"
}}
{{
    echo '<testsuite>'
{checks}
    echo '</testsuite>'
}} >"$1"
exit $status
"""


@dataclass(frozen=True)
class Verdict:
    resolved: bool
    tests_passed: int
    tests_failed: int


@dataclass(frozen=True)
class Task:
    name: str
    problem: str
    solution: str
    """A script that edits the project."""
    tests: str
    test_ids: list[str]
    expected: Verdict


def make_task(number: int, rng: random.Random) -> Task:
    name = f"task-{number:02}"
    asked, answer, oracle = KINDS[number % len(KINDS)]
    # No two tasks have the same `a`, so no two have the same solution.
    a, b = 2 + number, rng.randrange(100, 1000)
    answer = answer.format(a=a, b=b)
    inputs = rng.sample(range(1, 1000), CASES)
    wrong = number % WRONG_EVERY == 0
    if wrong:
        answer = f"{answer} + (x == {rng.choice(inputs)})"
    checks = "\n".join(f"    check {x} {oracle(x, a, b)}" for x in inputs)
    return Task(
        name=name,
        problem=f"Given a number x, {name}.sh must print {asked.format(a=a, b=b)}.",
        solution=f"echo 'x=$1; echo $(({answer}))' >{name}.sh\n",
        tests=TESTS.format(name=name, checks=checks),
        test_ids=[f"{name}::of_{x}" for x in inputs],
        expected=Verdict(False, CASES - 1, 1) if wrong else Verdict(True, CASES, 0),
    )


def make_tasks(count: int) -> list[Task]:
    rng = random.Random(SEED)
    return [make_task(number, rng) for number in range(count)]


def write_project(folder: Path, tasks: list[Task]) -> None:
    folder.mkdir(parents=True)
    for task in tasks:
        (folder / f"{task.name}.sh").write_text("echo 'not written yet'\n")


def require_verdicts(tool: str, tasks: list[Task], given: dict[str, Verdict]) -> None:
    """Exits unless the tool gave the expected verdict for each task, and no other."""
    expected = {task.name: task.expected for task in tasks}
    faults = [
        f"{name}: expected {expected.get(name)}, and got {given.get(name)}"
        for name in sorted(expected | given)
        if expected.get(name) != given.get(name)
    ]
    if faults:
        sys.exit("\n".join([f"{tool} did not grade as expected:", *faults]))
