// RUN: %alone %s --claim-programs | FileCheck %s
// RUN: sed 's/{uneven}//' %s | %alone --claim-programs | FileCheck %s --check-prefix=EVEN

// CHECK: %[[DRAWN:.*]] = tile.scratch zeroed
// CHECK: %[[NUMBERS:.*]] = sched.channel stages 1
// CHECK: sched.role warps
// CHECK: scf.while
// CHECK: %[[SLOT:.*]] = sched.receive %[[NUMBERS]]
// CHECK-NEXT: %[[NEXT:.*]] = sched.read %[[SLOT]]
// CHECK: scf.yield %[[NEXT]]
// CHECK: sched.role single
// CHECK: scf.while
// CHECK: tile.atomic add %{{.*}}, %[[DRAWN]]
// CHECK: sched.send %{{.*}}, %[[NUMBERS]]

// EVEN-NOT: scratch
// EVEN-COUNT-2: scf.for
tile.kernel @k {
  %n = tile.size "N"
  sched.launch persistent %n cluster %n warps 2 {
    %first = sched.block_index
    %blocks = sched.block_count
    sched.role warps 1 {
      scf.for %p = %first to %n step %blocks : i64 {
        %i = sched.program %p in (%n) {uneven} : i64
      }
    }
    sched.role single warps 1 {
      scf.for %p = %first to %n step %blocks : i64 {
        %i = sched.program %p in (%n) {uneven} : i64
      }
    }
  }
}
