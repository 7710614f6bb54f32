// RUN: %alone %s --fence-reads | FileCheck %s --implicit-check-not=sched.fence

// wgmma has finished reading once it has been waited for.
// RUN: sed '/= sched.read/d' %s | %alone --fence-reads | FileCheck %s --check-prefix=NONE

#dense = #tile.facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>
#acc = #layout.registers<register = [2 on 1 by 1, 8 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>
!token = !sched.token<tensor<64x64xf32, #acc>>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

// NONE: sched.launch
// NONE-NOT: sched.fence
tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f16>
  %map = sched.tensor_map %x rows 64 on 0 swizzle 128 : <2, f16>
  sched.launch %n cluster %n warps 5 attributes {shared_bytes = 16416} {
    %c = sched.channel stages 2 attributes {offset = 0, barriers = 16384} : !sched.channel<!b>
    sched.role warps 4 {
      // The fence costs nothing before a wait.
      // CHECK: sched.dot
      // CHECK-NEXT: sched.fence
      // CHECK-NEXT: sched.wait
      // CHECK-NEXT: sched.release
      %a = sched.receive %c : !b
      %t = sched.read %a at [0, 0] step [1, 1] : !b to tensor<64x64xf16, #acc>
      %d = sched.dot wgmma %a, %a : !b, !b to !token
      %done = sched.wait pending 0 %d : !token
      sched.release %c keep 0 : !sched.channel<!b>

      // A barrier that has one anyway serves too.
      // CHECK: sched.barrier proxy
      // CHECK-NEXT: sched.release
      %b = sched.receive %c : !b
      %u = sched.read %b at [0, 0] step [1, 1] : !b to tensor<64x64xf16, #acc>
      sched.release %c keep 0 : !sched.channel<!b>
      sched.barrier proxy
    }
    sched.role single warps 1 {
      %free = sched.acquire %c : !b
      sched.copy %map[%n, %n] to %free : !b
    }
  }
}
