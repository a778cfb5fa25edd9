#!/bin/sh
# Upgrades five repositories in a temporary folder: three change, one is up to date, and one fails. It needs only git.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$(dirname "$0")/." "$work"
cd "$work"
unset BATON_SERVER
export BATON_HOME="$work/state" BATON_CONFIG="$work/baton.toml"

# Runs baton, and stops unless it exits with the code given first.
expect() {
    wanted=$1 code=0
    shift
    printf '\n$ baton %s\n' "$*"
    "${BATON:-baton}" "$@" </dev/null || code=$?
    [ "$code" = "$wanted" ] || { echo "expected exit $wanted, not $code" >&2 && exit 1; }
}

# Makes a repository on this branch, whose app calls this function and whose library has the last one.
repository() {
    git init -q -b "$2" "clones/$1"
    printf '. ./log.sh\n%s started\n' "$3" >"clones/$1/app.sh"
    echo "$4() { echo \"\$1\"; }" >"clones/$1/log.sh"
    echo 'sh app.sh | grep -x started' >"clones/$1/test.sh"
    git -C "clones/$1" add .
    git -C "clones/$1" -c user.name=Demo -c user.email=demo@example.com -c commit.gpgsign=false commit -qm Start
    git clone -q --bare "clones/$1" "remotes/$1.git"
}
repository acme/billing main old_log new_log
repository acme/search main old_log new_log
repository acme/mail master old_log new_log
repository acme/shop main new_log new_log
repository acme/legacy main old_log old_log

expect 3 run plan.yaml
# A person reads the contracts, and approves the digest that ends them.
digest=$("${BATON:-baton}" approve last --show | grep -o 'sha256:[0-9a-f]*' | tail -n 1)
expect 0 approve last --digest "$digest" -m 'Approved by the demo'
for remote in remotes/acme/*.git; do
    git -C "$remote" for-each-ref --format="pushed: $remote %(refname:short)" refs/heads/baton
done
expect 0 export last --out run.tar
expect 0 verify run.tar
