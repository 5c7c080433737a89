"""Vector arithmetic on tuples, which compiled code keeps in registers."""

from actors.envs.tasks.compiling import inlined

Vector = tuple[float, float, float]
Vector4 = tuple[float, float, float, float]


@inlined
def scaled(k: float, a: Vector) -> Vector:
    return k * a[0], k * a[1], k * a[2]


@inlined
def plus(a: Vector, k: float, b: Vector) -> Vector:
    """Returns a + k b."""
    return a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2]


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def quaternion_product(p: Vector4, q: Vector4) -> Vector4:
    """Multiplies two quaternions, each in the order x, y, z, w."""
    return (
        p[3] * q[0] + p[0] * q[3] + p[1] * q[2] - p[2] * q[1],
        p[3] * q[1] + p[1] * q[3] + p[2] * q[0] - p[0] * q[2],
        p[3] * q[2] + p[2] * q[3] + p[0] * q[1] - p[1] * q[0],
        p[3] * q[3] - p[0] * q[0] - p[1] * q[1] - p[2] * q[2],
    )


@inlined
def solve_symmetric(a: Vector4, b: Vector4, c: Vector4, d: Vector4, y: Vector4) -> Vector4:
    """Solves [a; b; c; d] x = y for x by elimination. The matrix must be positive definite."""
    ba, ca, da = a[1] / a[0], a[2] / a[0], a[3] / a[0]
    b1, b2, b3, y1 = b[1] - ba * a[1], b[2] - ba * a[2], b[3] - ba * a[3], y[1] - ba * y[0]
    cb, db = b2 / b1, b3 / b1
    c2, c3, y2 = c[2] - ca * a[2] - cb * b2, c[3] - ca * a[3] - cb * b3, y[2] - ca * y[0] - cb * y1
    dc = c3 / c2
    x3 = (y[3] - da * y[0] - db * y1 - dc * y2) / (d[3] - da * a[3] - db * b3 - dc * c3)
    x2 = y2 / c2 - dc * x3
    x1 = y1 / b1 - cb * x2 - db * x3
    return y[0] / a[0] - ba * x1 - ca * x2 - da * x3, x1, x2, x3
