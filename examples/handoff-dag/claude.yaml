# plan.yaml, with Claude Code making the edit. It needs Docker, and ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN:
#   docker build -t baton-agent - < deploy/agent.Dockerfile
#   baton run examples/handoff-dag/claude.yaml
version: 2
name: handoff-dag-claude
source: .
defaults: {image: baton-agent, timeout: 10m}
budget: {usd: 2}
agents:
  coder: {kind: claude-code}
nodes:
  edit-a:
    agent: coder
    role: implement
    prompt: Rename the constant GREETING to SALUTATION in src/main.ts.
    writes: [src/main.ts]
    # Baton runs this itself, in a fresh container. What the agent says of its work counts for nothing.
    verify: |
      grep -q SALUTATION src/main.ts
      if grep -n GREETING src/main.ts; then exit 1; fi
    fix: 1

  apply-patch:
    needs:
      patch: {from: edit-a, select: {kind: patch}}
    setup: git apply "$BATON_INPUTS/patch"
    run: grep -n SALUTATION src/main.ts
