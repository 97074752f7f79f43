"""CARoL beside plain cross-entropy, on digits whose labels are mostly wrong. Needs no network or GPU."""

import bench

try:
    results = {method: bench.run(method, dataset="digits", noise="sym80") for method in ("carol", "ce")}
except bench.Interrupted as stop:
    raise SystemExit(str(stop)) from None

print(f"\nTest accuracy with {results['ce']['noise_realised']:.0%} of the training labels wrong:")
for method, summary in results.items():
    print(f"  {method:6} {summary['acc_last']:.1f}% at the last epoch (best: {summary['acc_best']:.1f}%)")
