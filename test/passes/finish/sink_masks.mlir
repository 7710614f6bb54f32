// RUN: %alone %s --sink-masks | FileCheck %s

#acc = #layout.registers<register = [2 on 1 by 1, 8 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>
!i = tensor<64x64xi32, #acc>
!m = tensor<64x64xi1, #acc>

// The second mask's operands would take more registers than it does.
// CHECK: arith.cmpi ne
// CHECK-NEXT: sched.wait
// CHECK-NEXT: arith.cmpi eq
// CHECK-NEXT: test.use
tile.kernel @k {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 4 attributes {shared_bytes = 0} {
    scf.for %j = %n to %n step %n : i64 {
      %a, %b, %whole = "test.make"() : () -> (i32, i32, !i)
      %left = tile.broadcast %a [] : i32 to !i
      %right = tile.broadcast %b [] : i32 to !i
      %cheap = arith.cmpi eq, %left, %right : !i
      %costly = arith.cmpi ne, %whole, %right : !i
      sched.wait pending 0
      "test.use"(%cheap, %costly) : (!m, !m) -> ()
    }
  }
}
