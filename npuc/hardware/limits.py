"""What one operation can do on every NPU. Kernel sizes are those of the dilated kernel."""

MAX_EXTENT = 65_535
MAX_STRIDE = 3
MAX_DILATION = 2
MAX_PAD_BEFORE = 127
MAX_PAD_AFTER = 128

MAX_KERNEL_HEIGHT = 64
MAX_KERNEL_AREA = 4_096
MAX_POOL_HEIGHT = 256
MAX_POOL_AREA = 65_536
MAX_PADDED_AVERAGE_SIDE = 8
# A larger kernel is worked through in pieces with sides of this length.
SUB_KERNEL = 8

MAX_WEIGHT = 255
# Of the absolute weights of one output channel.
MAX_WEIGHT_SUM = 8_323_072

# A block that is shallower than the output has a multiple of this depth.
SPLIT_DEPTH = 16

# In bytes: of bricks, weights, scale records and copies.
ALIGNMENT = 16
# Of one channel's bias, multiplier and shift.
RECORD_BYTES = 10

# The bytes for lookup tables, and those of the smallest table.
TABLE_RAM, TABLE_STEP = 2_048, 256
