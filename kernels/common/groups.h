// A matrix whose rows may fall into groups, each of which gets tiles of its own.
#pragma once

#include "prelude/prelude.h"

struct Extent {
  i64 rows, cols;
  // The rows of each group, or null for one group.
  const i64* groups;
};

struct GroupTile {
  int group;
  // The group's first row, and how many it has.
  i64 first_row, rows;
  // The tile's corner within the group.
  Corner corner;
  // Counts the rows of tiles through all groups.
  i64 band;

  TE_INLINE bool is_first() const { return corner.row == 0 && corner.col == 0; }
};

// An empty matrix still gets one tile, to write its scalars.
TE_INLINE u32 tiles_along(i64 size, int tile) { return size > 0 ? ceil_div(size, tile) : 1; }

// This block's tile. The grid has the tiles of every group, one group after the other.
TE_INLINE GroupTile find_tile(const Extent& extent, int tile_rows, int tile_cols) {
  GroupTile tile{0, 0, extent.groups ? extent.groups[0] : extent.rows, block_corner(extent.cols, tile_rows, tile_cols)};
  tile.band = tile.corner.row / tile_rows;
  while (extent.groups && tile.corner.row >= tile.rows && tile.corner.row > 0) {
    tile.corner.row -= static_cast<i64>(tiles_along(tile.rows, tile_rows)) * tile_rows;
    tile.first_row += tile.rows;
    tile.rows = extent.groups[++tile.group];
  }
  return tile;
}
