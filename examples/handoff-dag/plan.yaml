# One node's patch is handed to the next. It needs only git and a shell:
#   baton run examples/handoff-dag/plan.yaml
# Add `--image IMAGE` to run each node in a container that has both.
version: 2
name: handoff-dag
source: .
nodes:
  edit-a:
    run: |
      sed s/GREETING/SALUTATION/g src/main.ts > src/main.ts.new
      mv src/main.ts.new src/main.ts
    writes: [src/main.ts]

  # Needing the patch is what makes this node wait for edit-a.
  apply-patch:
    needs:
      patch: {from: edit-a, select: {kind: patch}}
    setup: |
      git init -q
      git apply "$BATON_INPUTS/patch"
    run: |
      grep -n SALUTATION src/main.ts
      if grep -n GREETING src/main.ts; then exit 1; fi
