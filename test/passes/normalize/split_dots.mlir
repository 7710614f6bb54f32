// RUN: %alone %s --split-dots | FileCheck %s

// CHECK: %[[FIRST:.*]] = tile.dot {{.*}} : tensor<128x128xf16>, tensor<128x128xf16>
// CHECK: %[[SECOND:.*]] = tile.dot {{.*}}plus(%[[FIRST]] : {{.*}}) : tensor<128x128xf16>, tensor<128x128xf16>
// CHECK: tile.dot {{.*}}plus(%[[SECOND]] : {{.*}}) : tensor<128x80xf16>, tensor<80x128xf16>
tile.kernel @long attributes {sched.card = "sm_80"} {
  %n = tile.size "N"
  tile.grid (%i) in (%n) {
    %a = sched.undefined : tensor<128x336xf16>
    %b = sched.undefined : tensor<336x128xf16>
    %c = tile.dot %a, %b : tensor<128x336xf16>, tensor<336x128xf16> to tensor<128x128xf32>
  }
}
