# Reads lines of "STACK: BYTES P50 P99 MEAN MB/S MESSAGES/S", and prints each stack's medians by size.

function median(key, column,    count, sorted, i, j) {
  count = rounds[key]
  for (i = 1; i <= count; i++) {
    for (j = i; j > 1 && sorted[j - 1] > values[key, column, i]; j--) sorted[j] = sorted[j - 1]
    sorted[j] = values[key, column, i]
  }
  return (sorted[int((count + 1) / 2)] + sorted[int(count / 2) + 1]) / 2
}

{
  split($0, halves, ":")
  stack = halves[1]
  split(halves[2], row, " ")
  if (!(stack in size_count)) stacks[++stack_count] = stack
  key = stack SUBSEP row[1]
  if (!(key in rounds)) sizes[stack, ++size_count[stack]] = row[1]
  rounds[key]++
  for (column = 2; column <= 6; column++) values[key, column, rounds[key]] = row[column] + 0
}

END {
  for (s = 1; s <= stack_count; s++) {
    printf "\n%s\n%10s %10s %10s %10s %10s %12s\n", stacks[s], "bytes", "p50 us", "p99 us", "mean us", "MB/s", "messages/s"
    for (n = 1; n <= size_count[stacks[s]]; n++) {
      key = stacks[s] SUBSEP sizes[stacks[s], n]
      printf "%10d %10.2f %10.2f %10.2f", sizes[stacks[s], n], median(key, 2), median(key, 3), median(key, 4)
      printf " %10.1f %12.0f\n", median(key, 5), median(key, 6)
    }
  }
}
