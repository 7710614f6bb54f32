// RUN: %alone %s --split-roles | FileCheck %s

#dense = #tile.facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

// CHECK: sched.launch {{.*}} warps 12
// CHECK-NEXT: %[[C:.*]] = sched.channel
// CHECK-NEXT: sched.role warps 8 registers
// CHECK-NEXT: scf.for
// CHECK-NEXT: sched.receive %[[C]]
// CHECK-NEXT: test.use
// CHECK-NEXT: sched.release %[[C]]
// CHECK: sched.role single warps 4 registers
// CHECK-NEXT: scf.for
// CHECK-NEXT: arith.muli
// CHECK-NEXT: sched.acquire %[[C]]
// CHECK-NEXT: sched.copy
// CHECK-NEXT: }
tile.kernel @k {
  %n = tile.size "N"
  %start = tile.scalar "start" : i64
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f16>
  %map = sched.tensor_map %x rows 64 on 0 swizzle 128 : <2, f16>
  sched.launch %n cluster %n warps 8 {
    %c = sched.channel stages 2 : !sched.channel<!b>
    scf.for %k = %start to %n step %n : i64 {
      %row = arith.muli %k, %k : i64
      %free = sched.acquire %c : !b
      sched.copy %map[%row, %n] to %free : !b
      %full = sched.receive %c : !b
      "test.use"(%full) : (!b) -> ()
      sched.release %c keep 0 : !sched.channel<!b>
    }
  }
}
