// RUN: %alone %s --lower-grids=band=4 | FileCheck %s

!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

// CHECK-LABEL: @plain
// CHECK: tile.check %{{.*}}, "a grid has at most 2147483647 programs; use larger tiles"
// CHECK: sched.launch %{{.*}} cluster %c1_i64{{[_0-9]*}} warps 2
// CHECK-NEXT: %[[BLOCK:.*]] = sched.block_index
// CHECK-NEXT: %[[P:.*]] = sched.program %[[BLOCK]]
// CHECK-NEXT: "test.use"(%[[P]])
tile.kernel @plain {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 2} {
    "test.use"(%p) : (i64) -> ()
  }
}

// Neighbours along one axis share a stream, and along the other another.
// CHECK-LABEL: @crosswise
// CHECK: sched.launch persistent
// CHECK: sched.program {{.*}} {band = 4 : i64, cluster_axis = 0 : i64}
// CHECK: sched.fetch {{.*}} rows on 0 :
// CHECK: sched.fetch {{.*}} rows on 0 if %{{.*}} {shares = 2 : i64}
// CHECK: sched.fetch {{.*}} rows on 0 :
tile.kernel @crosswise {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] : <2, f16>
  tile.grid (%i, %j) in (%n, %n) attributes {warps = 4, cluster = 2} {
    scf.for %k = %n to %n step %n : i64 {
      %a = sched.fetch %x[%i, %k] rows on 0 : <2, f16> to !b
      %b = sched.fetch %x[%j, %k] rows on 0 : <2, f16> to !b
      // expected-remark @+1 {{no multicast: it differs along every axis of the grid}}
      %c = sched.fetch %x[%i, %j] rows on 0 : <2, f16> to !b
    }
  }
}

// A stream is read once if its axis has one program. Windows may overlap, so they never are.
// CHECK-LABEL: @once
// CHECK: %[[M:.*]] = tile.size "M"
// CHECK: %[[ONE:.*]] = arith.cmpi eq, %[[M]], %c1_i64
// CHECK: sched.fetch {{.*}} rows on 0 once %[[ONE]] :
// CHECK: sched.fetch {{.*}} rows on 0 :
tile.kernel @once {
  %m = tile.size "M"
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] : <2, f16>
  tile.grid (%i, %j) in (%m, %n) attributes {warps = 4, cluster = 1, overlap = true} {
    scf.for %k = %n to %n step %n : i64 {
      %weights = sched.fetch %x[%j, %k] rows on 0 : <2, f16> to !b
      %shifted = arith.addi %j, %k : i64
      %window = sched.fetch %x[%shifted, %k] rows on 0 : <2, f16> to !b
    }
  }
}

// CHECK-LABEL: @uneven
// CHECK: sched.program {{.*}} {reversed, uneven}
tile.kernel @uneven {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] : <2, f16>
  tile.grid (%p) in (%n) attributes {warps = 4, cluster = 1} {
    scf.for %k = %n to %p step %n : i64 {
      %a = sched.fetch %x[%k, %k] rows on 0 : <2, f16> to !b
    }
  }
}
