"""The same kinds of work, at sizes that are off every tile boundary."""

import numpy as np

from benchmarks import fused, headline, matmul, programs
from benchmarks.conv import Convolution

WORKLOADS = {
    "odd_conv4d": Convolution(np.float32, (5, 9, 13, 10, 7, 1), (9, 7, 11, 5, 1, 2)),
    "odd_conv2d_f64": Convolution(np.float64, (37, 29, 43, 13), (3, 3, 13, 27)),
    "odd_conv2d_c128": Convolution(np.complex128, (53, 19, 13, 11), (3, 3, 11, 37)),
    "odd_graph_mean": headline.GraphMean(30011, 13, 77),
    "odd_reduce_pair": headline.ReducePair(5003, 3001),
    "odd_vector_dot": headline.VectorDot(170003, 51),
    "odd_bmm_c128": matmul.Product(np.complex128, (70001, 5, 3), (70001, 3, 5)),
    "odd_bmm_tiny": matmul.Product(np.float32, (300007, 5, 5), (300007, 5, 5)),
    "odd_bmm_small": matmul.Product(np.float32, (15013, 19, 13), (15013, 13, 21)),
    "odd_bmm_large": matmul.Product(np.float32, (101, 139, 117), (101, 117, 151)),
    "odd_gemm_f32": matmul.Product(np.float32, (1531, 1999), (1999, 1777)),
    "odd_gemm_f64": matmul.Product(np.float64, (1103, 907), (907, 1013)),
    "odd_gemm_i32": matmul.Product(np.int32, (499, 601), (601, 457)),
    "odd_gemv": matmul.Product(np.float32, (5003, 3001), (3001,)),
    "odd_conv1d": Convolution(np.float32, (13, 15013, 7), (27, 7, 19)),
    "odd_conv2d_3x3": Convolution(np.float32, (7, 53, 59, 61), (3, 3, 61, 67)),
    "odd_conv2d_stem": Convolution(np.float32, (7, 211, 199, 3), (5, 5, 3, 53), stride=2),
    "odd_conv2d_depthwise": Convolution(np.float32, (7, 53, 59, 107), (3, 3, 1, 107)),
    "odd_conv2d_image": Convolution(np.float32, (1, 1999, 1777, 1), (7, 3, 1, 1)),
    "odd_conv3d": Convolution(np.float32, (3, 23, 29, 31, 13), (3, 3, 3, 13, 19)),
    "odd_conv4d_lattice": Convolution(np.float32, (3, 7, 9, 11, 13, 11), (3, 3, 3, 3, 11, 13)),
    "odd_conv2d_i32": Convolution(np.int32, (7, 61, 67, 13), (3, 3, 13, 19)),
    "odd_softmax": fused.Softmax(5003, 777),
    "odd_layer_norm": fused.LayerNorm(3001, 1231),
    "odd_gelu": fused.Gelu(3001, 1231),
    "odd_haversine": fused.Haversine(777_773),
    "odd_column_var": fused.ColumnVariance(5003, 777),
    "odd_nearest": fused.Nearest(17011, 101, 11),
    "odd_stencil": fused.Stencil(1999, 1777),
    "odd_kalman": programs.Kalman(3001, 77, 5, 3),
    "odd_escape_time": programs.EscapeTime(170003, 131),
    "odd_lorenz_rk4": programs.Lorenz(17011, 171),
    "odd_small_solve": programs.Solve(50021, 7, 2),
}
