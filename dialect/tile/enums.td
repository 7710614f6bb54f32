#ifndef KILN_TILE_ENUMS_TD
#define KILN_TILE_ENUMS_TD

include "mlir/IR/EnumAttr.td"

class Tile_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::kiln::tile";
}

def Tile_Mode : Tile_Enum<"Mode", "how a kernel uses a parameter", [
  I32EnumAttrCase<"In", 0, "in">, I32EnumAttrCase<"Out", 1, "out">,
  I32EnumAttrCase<"InOut", 2, "inout">]>;

def Tile_Combiner : Tile_Enum<"Combiner", "how two elements combine", [
  I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Max", 1, "max">,
  I32EnumAttrCase<"Min", 2, "min">, I32EnumAttrCase<"UMax", 3, "umax">,
  I32EnumAttrCase<"UMin", 4, "umin">]>;

def Tile_AtomicKind : Tile_Enum<"AtomicKind", "an atomic update", [
  I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Max", 1, "max">,
  I32EnumAttrCase<"Min", 2, "min">, I32EnumAttrCase<"Cas", 3, "cas">,
  I32EnumAttrCase<"And", 4, "and">, I32EnumAttrCase<"Or", 5, "or">,
  I32EnumAttrCase<"Xor", 6, "xor">, I32EnumAttrCase<"Exchange", 7, "exch">]>;

def Tile_Precision : Tile_Enum<"Precision", "what a dot may give up", [
  I32EnumAttrCase<"Full", 0, "full">, I32EnumAttrCase<"Tf32", 1, "tf32">,
  I32EnumAttrCase<"Fast", 2, "fast">]>;

def Tile_Nibble : Tile_Enum<"Nibble", "a 4-bit number format", [
  I32EnumAttrCase<"U4", 0, "u4">, I32EnumAttrCase<"I4", 1, "i4">,
  I32EnumAttrCase<"E2M1", 2, "e2m1">]>;

#endif
