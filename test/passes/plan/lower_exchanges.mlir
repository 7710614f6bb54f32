// RUN: %alone %s --lower-exchanges | FileCheck %s

!rows = tensor<4x32xf32, #layout.registers<register = [], lane = [32 on 1 by 1], warp = [4 on 0 by 1]>>
!columns = tensor<4x32xf32, #layout.registers<register = [], lane = [4 on 0 by 1, 8 on 1 by 1], warp = [4 on 1 by 8]>>
!by_warp = tensor<4xf32, #layout.registers<register = [], lane = [32], warp = [4 on 0 by 1]>>
!by_lane = tensor<32xf32, #layout.registers<register = [], lane = [32 on 0 by 1], warp = [4]>>

// CHECK-LABEL: @within_warps
// CHECK-NOT: sched.alloc
// CHECK: tile.reduce add
tile.kernel @within_warps {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %t = sched.undefined : !rows
    %sums = tile.reduce add %t axis 1 : !rows to !by_warp
    "test.use"(%sums) : (!by_warp) -> ()
  }
}

// CHECK-LABEL: @own_combiner
// CHECK: %[[PARTS:.*]]:2 = tile.sweep reverse per_warp
// CHECK: sched.write %[[PARTS]]#0
// CHECK: sched.write %[[PARTS]]#1
// CHECK: %[[FIRST:.*]] = sched.read
// CHECK: %[[SECOND:.*]] = sched.read
// CHECK: tile.sweep running reverse {{.*}} totals(%[[FIRST]], %[[SECOND]] :
tile.kernel @own_combiner {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %t = sched.undefined : !rows
    %x, %y = tile.sweep running reverse (%t, %t : !rows, !rows) axis 0 to !rows, !rows {
    ^bb0(%a: f32, %b: f32, %c: f32, %d: f32):
      tile.yield %a, %d : f32, f32
    }
    "test.use"(%x, %y) : (!rows, !rows) -> ()
  }
}

// CHECK-LABEL: @across_warps
// CHECK: %[[PART:.*]] = sched.fold add %{{.*}} axis 0
// CHECK: sched.write %[[PART]], %[[BUFFER:.*]] at
// CHECK: %[[PARTS:.*]] = sched.read %[[BUFFER]]
// CHECK: tile.reduce add %[[PARTS]] axis 0
tile.kernel @across_warps {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %t = sched.undefined : !rows
    %sums = tile.reduce add %t axis 0 : !rows to !by_lane
    "test.use"(%sums) : (!by_lane) -> ()
  }
}

// CHECK-LABEL: @conversion
// CHECK: sched.write %{{.*}}, %[[BUFFER:.*]] at [0, 0]
// CHECK-NEXT: %[[SAME:.*]] = sched.read %[[BUFFER]] at [0, 0] step [1, 1]
// CHECK-NEXT: "test.use"(%[[SAME]])
tile.kernel @conversion {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %t = sched.undefined : !rows
    %u = sched.convert %t : !rows to !columns
    "test.use"(%u) : (!columns) -> ()
  }
}

!long = tensor<128x128xf32, #layout.registers<register = [4 on 1 by 32, 32 on 0 by 4], lane = [32 on 1 by 1], warp = [4 on 0 by 1]>>
!tall = tensor<128x128xf32, #layout.registers<register = [32 on 1 by 4, 4 on 0 by 32], lane = [32 on 0 by 1], warp = [4 on 1 by 1]>>

// 64 KiB pass in two halves.
// CHECK-LABEL: @in_chunks
// CHECK: sched.write
// CHECK: %[[HALF:.*]] = sched.read
// CHECK: sched.write
// CHECK: sched.read {{.*}} other(%[[HALF]]
// CHECK-NEXT: test.use
tile.kernel @in_chunks {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %t = sched.undefined : !long
    %u = sched.convert %t : !long to !tall
    "test.use"(%u) : (!tall) -> ()
  }
}

// Two sums that do not wait for each other are both written first, and so share a barrier.
// CHECK-LABEL: @together
// CHECK: sched.write
// CHECK-NOT: sched.read
// CHECK: sched.write
// CHECK-COUNT-2: sched.read
// CHECK: "test.use"
// CHECK: sched.write
!line = tensor<128xf32, #layout.registers<register = [], lane = [32 on 0 by 1], warp = [4 on 0 by 32]>>
tile.kernel @together {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %t = sched.undefined : !line
    %sum = tile.reduce add %t axis 0 : !line to f32
    %top = tile.reduce max %t axis 0 : !line to f32
    "test.use"(%sum, %top) : (f32, f32) -> ()
    %least = tile.reduce min %t axis 0 : !line to f32
    "test.use"(%least) : (f32) -> ()
  }
}
