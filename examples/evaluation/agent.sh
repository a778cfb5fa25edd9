#!/bin/sh
# Stands in for a model. It knows how to mend two of the three problems, and gets the third wrong.
if grep -q initials "$BATON_MISSION"; then
    sed -i 's/name.split(" ")/name.split()/' textkit.py
elif grep -q shorten "$BATON_MISSION"; then
    sed -i 's/text\[:width\]/text[: width - 3]/' textkit.py
else
    sed -i 's/count > 1/count > 0/' textkit.py
fi
echo '{"version": 1, "summary": "I changed textkit.py."}' >"$BATON_HANDOFF"
