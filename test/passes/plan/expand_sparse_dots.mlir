// RUN: %alone %s --expand-sparse-dots | FileCheck %s

// CHECK: %[[VALUES:.*]] = sched.undefined : tensor<4x8xi8>
// CHECK: %[[B:.*]] = sched.undefined : tensor<16x2xi8>
// CHECK: %[[SUM:.*]] = sched.undefined : tensor<4x2xi32>
// CHECK: %[[A:.*]] = tile.take %[[VALUES]][%{{.*}}] axis 1 : {{.*}} to tensor<4x16xi8>
// CHECK-NEXT: tile.dot unsigned %[[A]], %[[B]] plus(%[[SUM]]
// CHECK-NEXT: test.use
tile.kernel @keeps_its_sum_and_sign {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %values = sched.undefined : tensor<4x8xi8>
    %metadata = sched.undefined : tensor<4x2xi8>
    %b = sched.undefined : tensor<16x2xi8>
    %before = sched.undefined : tensor<4x2xi32>
    // expected-remark @+1 {{no sparse wgmma: it needs 16-bit floats, in steps of 32 terms}}
    %sum = tile.dot unsigned %values, %b sparse(%metadata : tensor<4x2xi8>)
        plus(%before : tensor<4x2xi32>) : tensor<4x8xi8>, tensor<16x2xi8> to tensor<4x2xi32>
    "test.use"(%sum) : (tensor<4x2xi32>) -> ()
  }
}
