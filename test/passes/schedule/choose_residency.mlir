// RUN: %alone %s --choose-residency=most-blocks=2 | FileCheck %s

#acc = #layout.registers<register = [2 on 1 by 1, 8 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>
!acc = tensor<64x64xf32, #acc>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
!huge = !sched.buffer<tensor<1024x64xf16>, <inner = 1, swizzle = 128>>

tile.kernel @k {
  %n = tile.size "N"
  // CHECK: sched.launch {{.*}} attributes {resident = 2 : i64}
  sched.launch %n cluster %n warps 4 {
    %c = sched.channel stages 2 : !sched.channel<!b>
    %b = sched.receive %c : !b
    %d = sched.dot wgmma %b, %b : !b, !b to !acc
  }
  // Dots that only accumulate leave the tensor cores no gaps to fill.
  // CHECK-NOT: resident
  sched.launch %n cluster %n warps 4 {
    %c = sched.channel stages 2 : !sched.channel<!b>
    %first = sched.undefined : !acc
    %last = scf.for %k = %n to %n step %n iter_args(%acc = %first) -> (!acc) : i64 {
      %b = sched.receive %c : !b
      %d = sched.dot wgmma %b, %b plus(%acc : !acc) : !b, !b to !acc
      scf.yield %d : !acc
    }
  }
  // expected-remark @+1 {{no second block on each multiprocessor: shared memory holds only one}}
  sched.launch %n cluster %n warps 4 attributes {overlap} {
    %c = sched.channel stages 2 : !sched.channel<!huge>
  }
  // expected-remark @+1 {{no second block on each multiprocessor: the registers hold only one}}
  sched.launch %n cluster %n warps 4 attributes {overlap} {
    %c = sched.channel stages 2 : !sched.channel<!b>
    %t:8 = "test.make"() : () -> (!acc, !acc, !acc, !acc, !acc, !acc, !acc, !acc)
    "test.use"(%t#0, %t#1, %t#2, %t#3, %t#4, %t#5, %t#6, %t#7) : (!acc, !acc, !acc, !acc, !acc, !acc, !acc, !acc) -> ()
  }
}
