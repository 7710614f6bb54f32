// RUN: kiln-opt %s --guard-masks | FileCheck %s

!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
!t = tensor<64x64xf32>
!i = tensor<64x64xi64>

tile.kernel @k {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %b = sched.alloc : !b
    %other = sched.undefined : !t
    %iota = tile.iota : tensor<64xi64>
    %columns = tile.broadcast %iota [1] : tensor<64xi64> to !i
    scf.for %j = %p to %n step %n : i64 {
      %d = sched.dot mma %b, %b : !b, !b to !t
      %limit = tile.broadcast %j [] : i64 to !i
      // The mask holds everywhere if it holds for the last column, and no sum can wrap.
      // CHECK: %[[DOT:.*]] = sched.dot
      // CHECK: %[[ALL:.*]] = arith.cmpi {{slt, %c63_i64, %arg1|sgt, %arg1, %c63_i64}} : i64
      // CHECK: %[[SAFELY:.*]] = arith.andi %[[ALL]]
      // CHECK: scf.if %[[SAFELY]]
      // CHECK-NEXT: scf.yield %[[DOT]]
      // CHECK: arith.cmpi slt, {{.*}} : tensor<64x64xi64>
      // CHECK-NEXT: arith.select
      %before = arith.cmpi slt, %columns, %limit : !i
      %guarded = arith.select %before, %d, %other : tensor<64x64xi1>, !t
      // No corner speaks for an inequality.
      // CHECK-NOT: scf.if
      // CHECK: arith.cmpi ne
      // CHECK-NEXT: arith.select
      %differs = arith.cmpi ne, %columns, %limit : !i
      %plain = arith.select %differs, %guarded, %other : tensor<64x64xi1>, !t
      // Beside one that has a corner, it keeps a select of its own.
      // CHECK: %[[KEPT:.*]] = arith.select
      // CHECK: scf.if
      // CHECK-NEXT: scf.yield %[[KEPT]]
      // CHECK: arith.select %{{.*}}, %[[KEPT]]
      %both = arith.andi %differs, %before : tensor<64x64xi1>
      %partly = arith.select %both, %plain, %other : tensor<64x64xi1>, !t
      tile.print ["", ""] [false] %partly : !t
    }
  }
}
