"""The plans of the golden runs, and the repository and catalogue that they work on."""

import json
import re

AGENTS = r"""
agents:
  coder:
    kind: command
    run: |
      echo round >> rounds
      echo '{"version": 1, "summary": "Added a round.", "artifacts": [{"path": "rounds"}]}' > "$BATON_HANDOFF"
  reviewer:
    kind: command
    run: |
      if test "$(wc -l < rounds)" -ge 2; then verdict=pass; else verdict=fail; fi
      echo "{\"version\": 1, \"summary\": \"Counted.\", \"verdict\": \"$verdict\"}" > "$BATON_HANDOFF"
  asker:
    kind: command
    run: |
      grep -q 'Go ahead' "$BATON_MISSION" || question=', "question": "May I?"'
      echo "{\"version\": 1, \"summary\": \"Asked.\"$question}" > "$BATON_HANDOFF"
  fixer:
    kind: command
    run: |
      echo both > notes
      echo '{"version": 1, "summary": "Took both."}' > "$BATON_HANDOFF"
  analyst:
    kind: command
    run: |
      echo '{"version": 1, "summary": "A note.", "proposal": {"text": "Loaded nightly, in €.", "cites": ["entity"]}}' > "$BATON_HANDOFF"
  talker:
    kind: command
    run: |
      for _ in $(seq "$CALLS"); do
        curl -qsS -H "x-api-key: $ANTHROPIC_API_KEY" -d '{"model": "claude-sonnet-4-5", "max_tokens": 500}' "$ANTHROPIC_BASE_URL/v1/messages"
      done
"""

COMMANDS = """
source: project
params: {word: hello}
defaults: {timeout: 10m}
nodes:
  deps: {run: mkdir cache; echo tool > cache/tool, keep: [cache]}
  edit:
    restore: [deps]
    env: {WORD: '{{ params.word }}'}
    locks: [notes]
    writes: [notes]
    run: echo $WORD | tee -a notes > outputs/word
    verify: grep hello notes cache/tool
  apply: {needs: {patch: edit.patch, word: edit.outputs/word}, setup: git apply inputs/patch, run: [cat, notes]}
  flaky: {base: apply, run: test $BATON_ATTEMPT = 2, retries: {count: 2, backoff: 1ms}}
"""

RUN_ID = (
    AGENTS
    + """
nodes:
  variable: {run: echo $BATON_RUN_ID > outputs/id}
  after: {needs: {id: variable.outputs/id}, run: cat inputs/id}
  prompt: {agent: coder, prompt: 'This is run {{ run.id }}.'}
  text: {env: {COLUMN: run.id}, run: echo $COLUMN}
  plain: {run: echo plain}
"""
)

FAN_OUT = """
source: project
nodes:
  list: {run: printf 'a\\r\\n\\n b c \\nbad\\n' > outputs/items}
  each:
    for_each: list.outputs/items
    max_parallel: 2
    max_failures: 1
    writes: ['{{ item }}']
    run: test "$BATON_ITEM" != bad; echo made > "$BATON_ITEM"
  listed: {for_each: [1, two], run: echo listed > "$BATON_ITEM"}
  merged: {merge: [each, listed], verify: test -f 'b c' -a -f two}
"""

CONFLICT = (
    AGENTS
    + """
source: project
nodes:
  left: {run: echo left > notes}
  right: {run: echo right > notes}
  merged: {merge: [left, right], verify: grep both notes, fix: {agent: fixer, rounds: 1}}
"""
)

FAILURES = """
source: project
nodes:
  broken: {run: exit 3, retries: {count: 1, backoff: 1ms}}
  skipped: {needs: [broken], run: ls}
  twice: {run: printf 'a\\na\\n' > outputs/items}
  unexpanded: {for_each: twice.outputs/items, run: ls}
  left: {run: echo left > notes}
  right: {run: echo right > notes}
  conflict: {merge: [left, right]}
  blamed: {merge: [twice, left], verify: grep first notes}
"""

ROUNDS = (
    AGENTS
    + """
nodes:
  checked: {agent: coder, role: implement, verify: test $(wc -l < rounds) = 2, fix: 2}
  reviewed: {agent: coder, role: implement, verify: 'true', review: {agent: reviewer}, fix: 2}
  next: {agent: coder, role: explore, needs: {last: checked.handoff}}
"""
)

FIX = (
    AGENTS
    + """
nodes:
  work: {agent: coder, role: implement, verify: test $(wc -l < rounds) = 2}
  after: {base: work, run: cat rounds}
"""
)

QUESTION = (
    AGENTS
    + """
nodes:
  work: {agent: asker, role: explore}
  after: {needs: {said: work.handoff}, run: cat inputs/said}
"""
)

BUDGET = (
    AGENTS
    + """
budget: {tokens: 3000}
nodes:
  extended: {agent: talker, env: {CALLS: 3}, budget: {usd: 1}}
  exhausted: {agent: talker, env: {CALLS: 1}, needs: [extended]}
"""
)

HELD = """
nodes:
  before: {run: echo before}
  held: {needs: [before], run: hold; test -n "$BATON_RUN_ID"}
  after: {needs: [held], run: echo after}
"""

SMALL = "nodes: {only: {run: echo hello}}"

# serde_json's default parser reads each of these as a neighbouring float. It reads the first one's neighbour as the
# first again.
FLOATS = ["1e-30", "3e25", "0.9522444552911937", "1.859062658947177e-10"]

DATASETS = ["written", "refused", "waiting", "measured", "scored", "pending"]


def push(branch, edit="echo pushed >> notes"):
    return f"""
source: project
nodes:
  edit: {{run: {edit}, verify: test -s notes}}
  write: {{effect: {{connector: origin, push: edit, branch: 'baton/{branch}', message: Add a line}}}}
  after: {{needs: [write], run: echo after}}
"""


def urn(dataset):
    return f"urn:li:dataset:(urn:li:dataPlatform:hive,{dataset},PROD)"


def append(dataset, connector="catalogue", score=1):
    return f"""{AGENTS}
params: {{urn: '{urn(dataset)}'}}
nodes:
  facts:
    read:
      connector: {connector}
      calls:
        entity: {{tool: get_entities, args: {{urns: '{{{{ params.urn }}}}', min_score: {score}}}}}
        fields: {{tool: list_schema_fields, args: {{urn: '{{{{ params.urn }}}}'}}}}
  propose: {{agent: analyst, role: explore, needs: {{facts: facts.evidence}}, prompt: Say how it is loaded.}}
  write: {{effect: {{connector: {connector}, append: propose.handoff, target: '{{{{ params.urn }}}}'}}}}
"""


def reads(last="echo after"):
    """A node that reads for each of the floats, and then one that runs `last`."""
    read = "{read: {connector: catalogue, calls: {hits: {tool: search, args: {query: none, min_score: FLOAT}}}}}"
    nodes = {f"read-{n}": read.replace("FLOAT", f) for n, f in enumerate(FLOATS)}
    nodes["last"] = f"{{needs: [{', '.join(nodes)}], run: {last}}}"
    return "nodes:\n" + "".join(f"  {name}: {node}\n" for name, node in nodes.items())


def prepare(baton):
    """Makes the project, its remote and the catalogue. A push below `baton/refused` gets no answer."""
    baton.sh("""
        git init -q --template= --bare -b main remote.git
        git -C remote.git config core.logAllRefUpdates true
        mkdir remote.git/hooks
        echo '#!/bin/sh' > remote.git/hooks/pre-receive
        echo '! grep -q heads/baton/refused || kill -9 $PPID' >> remote.git/hooks/pre-receive
        chmod +x remote.git/hooks/pre-receive
        git -C remote.git config user.name Test
        git -C remote.git config user.email test@example.com
        cd project
        git init -q --template= -b main
        echo first > notes
        git add notes
        git commit -qm Start
        git push -q ../remote.git main
    """)
    entities = {urn(name): {"name": name, "description": "Rows."} for name in DATASETS}
    entities[urn("measured")]["fields"] = [{"share": f"<{f}>"} for f in FLOATS]
    text = re.sub('"<(.*?)>"', r"\1", json.dumps(entities))
    (baton.folder / "catalogue.json").write_text(text)
