// RUN: %alone %s --lower-reports | FileCheck %s

// CHECK-LABEL: @reports
// CHECK: %[[BUFFER:.*]], %[[FIRST:.*]] = sched.report
// CHECK-SAME: ["why"], []]
// CHECK-SAME: ["row ", ""], [i64]]
// CHECK-SAME: prints
tile.kernel @reports {
  %n = tile.size "N"
  tile.grid (%p) in (%n) {
    // CHECK: tile.atomic max %{{.*}}, %[[BUFFER]]
    tile.fail "why"
    // CHECK: tile.atomic add %{{.*}}, %[[BUFFER]]
    // CHECK-COUNT-2: tile.store %{{.*}}, %[[BUFFER]]
    tile.print ["row ", ""] [false] %p : i64
  }
}

// CHECK-LABEL: @silent
// CHECK-NOT: sched.report
tile.kernel @silent {
}
