// RUN: %alone %s --run-ahead | FileCheck %s

// Only a launch that overlaps starts early, and scratch may be the memory of the launch ahead.
// RUN: sed 's/{overlap}/{}/' %s | %alone --run-ahead | FileCheck %s --check-prefix=NONE
// RUN: sed '/%x =/s/=.*facts/= tile.scratch[%n, %n] facts/' %s \
// RUN:   | %alone --run-ahead | FileCheck %s --check-prefix=NONE
// NONE-NOT: run_ahead
// NONE: sched.role

#dense = #tile.facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

// CHECK: %[[APART:.*]] = sched.independent
// CHECK-NEXT: sched.launch
// CHECK-NEXT: sched.run_ahead if %[[APART]]
tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f16>
  %map = sched.tensor_map %x rows 64 on 0 swizzle 128 : <2, f16>
  sched.launch %n cluster %n warps 1 attributes {overlap} {
    %c = sched.channel stages 2 : !sched.channel<!b>
    sched.role single warps 1 {
      %free = sched.acquire %c : !b
      sched.copy %map[%n, %n] to %free : !b
    }
  }
}
