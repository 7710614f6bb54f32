include "dialect/tile/enums.td"
include "dialect/tile/tile.td"

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

include "dialect/tile/host_ops.td"
include "dialect/tile/memory_ops.td"
include "dialect/tile/value_ops.td"
