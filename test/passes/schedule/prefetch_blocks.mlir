// RUN: %alone %s --prefetch-blocks | FileCheck %s --implicit-check-not=sched.prefetch

// Only a launch that overlaps, with room beside the one ahead, has time to prefetch.
// RUN: sed 's/, resident = 2}/}/' %s | %alone --prefetch-blocks | FileCheck %s --check-prefix=NONE
// RUN: sed 's/{overlap, /{/' %s | %alone --prefetch-blocks | FileCheck %s --check-prefix=NONE

// A position that is in memory has to be settled too, as scratch cannot be.
// RUN: sed '/%row =/s/=.*/= tile.load %rows[%k] : <1, i64> -> i64/' %s > %t.mlir
// RUN: %alone %t.mlir --prefetch-blocks | FileCheck %s --check-prefix=TABLE
// RUN: sed '/%rows =/s/tensor in "rows"/scratch/' %t.mlir \
// RUN:   | sed '/^ *sched.copy/s|$| // expected-''remark {{depends on scratch}}|' \
// RUN:   | %alone --prefetch-blocks | FileCheck %s --check-prefix=NONE
// TABLE: %[[ROWS:.*]] = tile.tensor in "rows"
// TABLE: %[[KNOWN:.*]] = sched.settled %[[ROWS]]
// TABLE: scf.if %[[KNOWN]]
// TABLE: tile.load %[[ROWS]]
// TABLE: sched.prefetch

// A slot that another copy may come to fill first is not filled ahead.
// RUN: sed '/^ *scf.for/i %first = sched.acquire %c : !b\nsched.copy %map[%n, %n] to %first : !b' %s \
// RUN:   | %alone --prefetch-blocks | FileCheck %s --check-prefix=L2 --implicit-check-not=into
// L2: sched.prefetch

#dense = #tile.facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

// CHECK: %[[EARLY:.*]] = sched.settled
// CHECK: %[[LEADS:.*]] = sched.leads
// CHECK: sched.launch
// CHECK: %[[SOME:.*]] = arith.minsi
// CHECK: scf.for %{{.*}} to %[[SOME]]
// CHECK: sched.prefetch {{.*}} into %{{.*}} if %[[EARLY]]
// CHECK: sched.admit if %[[LEADS]]
// CHECK: sched.role
// CHECK: sched.copy

// NONE-NOT: sched.prefetch
// NONE: sched.copy
tile.kernel @k {
  %n = tile.size "N"
  %start = tile.scalar "start" : i64
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f16>
  %rows = tile.tensor in "rows"[%n] : <1, i64>
  %map = sched.tensor_map %x rows 64 on 0 swizzle 128 : <2, f16>
  sched.launch %n cluster %n warps 1 attributes {overlap, resident = 2} {
    %c = sched.channel stages 2 : !sched.channel<!b>
    sched.role single warps 1 {
      scf.for %k = %start to %n step %n : i64 {
        %row = arith.muli %k, %k : i64
        %free = sched.acquire %c : !b
        sched.copy %map[%row, %n] to %free : !b
      }
    }
  }
}
