# Counts the primes up to 100,000 in ten parts. It has no source, and needs only a shell and awk:
#   baton run examples/map-reduce
#   baton get last total outputs/primes.txt
version: 2
nodes:
  split:
    run: awk 'BEGIN { for (n = 0; n < 100000; n += 10000) print n + 1 "-" n + 10000 }' > "$BATON_OUTPUTS/ranges.txt"

  count:
    for_each: split.outputs/ranges.txt
    max_parallel: 4
    run: |
      echo "$BATON_ITEM" | awk -F- '{
        for (n = $1; n <= $2; n++) {
          for (d = 2; d * d <= n && n % d; d++) {}
          primes += n > 1 && d * d > n
        }
        print primes
      }' > "$BATON_OUTPUTS/count"

  # Each item's file is at $BATON_INPUTS/counts/ITEM.
  total:
    needs: {counts: count.outputs/count}
    run: cat "$BATON_INPUTS/counts/"* | awk '{ sum += $1 } END { print sum }' > "$BATON_OUTPUTS/primes.txt"
