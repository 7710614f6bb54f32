// RUN: %alone %s --share-channels | FileCheck %s

!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
!c = !sched.channel<!b>

// Each channel of the second loop continues one of the first. Those of one loop stay apart.
// CHECK-LABEL: @in_turn
// CHECK: %[[KEYS:.*]] = sched.channel
// CHECK-NEXT: %[[VALUES:.*]] = sched.channel
// CHECK-NEXT: scf.for
// CHECK-NEXT: sched.receive %[[KEYS]]
// CHECK: sched.receive %[[VALUES]]
// CHECK: scf.for
// CHECK-NEXT: sched.receive %[[KEYS]]
// CHECK-NEXT: sched.release %[[KEYS]]
// CHECK-NEXT: sched.receive %[[VALUES]]
// CHECK-NEXT: sched.release %[[VALUES]]
tile.kernel @in_turn {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 4 {
    %c = sched.channel stages 4 : !c
    %d = sched.channel stages 4 : !c
    %e = sched.channel stages 4 : !c
    %f = sched.channel stages 4 : !c
    scf.for %k = %n to %n step %n : i64 {
      %x = sched.receive %c : !b
      sched.release %c keep 0 : !c
      %y = sched.receive %d : !b
      sched.release %d keep 0 : !c
    }
    scf.for %k = %n to %n step %n : i64 {
      %x = sched.receive %e : !b
      sched.release %e keep 0 : !c
      %y = sched.receive %f : !b
      sched.release %f keep 0 : !c
    }
  }
}

// A slot of the first is still held while the second is used, and the third has other barriers.
// CHECK-LABEL: @apart
// CHECK-COUNT-3: = sched.channel
tile.kernel @apart {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 4 {
    %c = sched.channel stages 4 : !c
    %d = sched.channel stages 4 : !c
    %e = sched.channel stages 4 attributes {multicast} : !c
    scf.for %j = %n to %n step %n : i64 {
      %x = sched.receive %c : !b
      scf.for %k = %n to %n step %n : i64 {
        %y = sched.receive %d : !b
        sched.release %d keep 0 : !c
      }
      sched.release %c keep 0 : !c
    }
    scf.for %k = %n to %n step %n : i64 {
      %x = sched.receive %e : !b
      sched.release %e keep 0 : !c
    }
  }
}
