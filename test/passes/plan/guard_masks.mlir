// RUN: %alone %s --guard-masks=least-elements=32 | FileCheck %s
// RUN: sed /remark/d %s | %alone --guard-masks=least-elements=33 > %t
// RUN: not grep scf.if %t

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
      // expected-remark @+1 {{this mask is computed in every iteration: only <, <=, > and >= on indices}}
      %plain = arith.select %differs, %guarded, %other : tensor<64x64xi1>, !t
      // Beside one that has a corner, it keeps a select of its own.
      // CHECK: %[[KEPT:.*]] = arith.select
      // CHECK: scf.if
      // CHECK-NEXT: scf.yield %[[KEPT]]
      // CHECK: arith.select %{{.*}}, %[[KEPT]]
      %both = arith.andi %differs, %before : tensor<64x64xi1>
      // expected-remark @+1 {{part of this mask is computed in every iteration}}
      %partly = arith.select %both, %plain, %other : tensor<64x64xi1>, !t
      // A quotient by a constant keeps the order of indices.
      // CHECK: scf.if
      // CHECK: } else {
      // CHECK: tile.floordiv {{.*}} : tensor
      %sixteen = arith.constant 16 : i64
      %size = tile.broadcast %sixteen [] : i64 to !i
      %blocks = tile.floordiv %columns, %size : !i
      %early = arith.cmpi sle, %blocks, %limit : !i
      %last = arith.select %early, %partly, %other : tensor<64x64xi1>, !t
      "test.use"(%last) : (!t) -> ()
    }
  }
}
