def values_at($path): map(getpath($path | split(".")));
def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
def ratios($a; $b): [$a, $b] | transpose | map(.[0] / .[1]);
def short: . * 100 | round / 100;
