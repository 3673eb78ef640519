"""The names that CuPy has, sorted by what their stand-ins do."""

from typing import Any

import numpy as np

SAME = """
    bool bool_ broadcast_shapes byte cdouble complex128 complex64 complexfloating csingle double
    dtype e euler_gamma finfo float16 float32 float64 floating generic get_printoptions half
    iinfo index_exp inexact inf int16 int32 int64 int8 int_ intc integer intp isdtype issubdtype
    iterable long longlong mintypecode nan ndindex newaxis number pi printoptions promote_types
    s_ set_printoptions short signedinteger single typename ubyte uint uint16 uint32 uint64
    uint8 uintc uintp ulong ulonglong unsignedinteger ushort
"""
"""NumPy's own objects."""
UFUNCS = """
    abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh
    atan atan2 atanh bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor cbrt ceil conj conjugate copysign cos cosh
    deg2rad degrees divide divmod equal exp exp2 expm1 fabs float_power floor floor_divide fmax
    fmin fmod frexp gcd greater greater_equal heaviside hypot invert isfinite isinf isnan lcm
    ldexp left_shift less less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and
    logical_not logical_or logical_xor matmul maximum minimum mod modf multiply negative
    nextafter not_equal positive pow power rad2deg radians reciprocal remainder right_shift rint
    sign signbit sin sinh sqrt square subtract tan tanh true_divide trunc
"""
KERNELS = """
    all allclose amax amin angle any append arange argpartition argsort argwhere
    around array_equal array_equiv array_split asarray_chkfinite astype atleast_1d atleast_2d
    atleast_3d average bartlett bincount blackman broadcast_arrays broadcast_to choose clip
    column_stack compress concat concatenate convolve copy corrcoef correlate count_nonzero cov
    cross cumprod cumsum cumulative_prod cumulative_sum delete diag diag_indices
    diag_indices_from diagflat diagonal diff digitize dot dsplit dstack ediff1d einsum
    expand_dims extract eye fill_diagonal fix flatnonzero flip fliplr flipud gradient hamming
    hanning histogram histogram2d histogramdd hsplit hstack i0 identity imag indices inner
    interp intersect1d isclose iscomplex isin isneginf isposinf isreal ix_ kaiser kron lexsort
    linspace logspace matrix_transpose max mean median meshgrid min moveaxis nan_to_num
    nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd
    nansum nanvar nonzero outer packbits pad partition percentile permute_dims place poly
    polyadd polyfit polymul polysub polyval prod ptp put put_along_axis putmask quantile ravel
    ravel_multi_index real real_if_close repeat reshape resize rollaxis rot90 round
    searchsorted select setdiff1d setxor1d sinc sort sort_complex split squeeze stack std sum
    swapaxes take take_along_axis tensordot tile trace transpose trapezoid tri tril tril_indices
    tril_indices_from trim_zeros triu triu_indices triu_indices_from union1d unique unique_all
    unique_counts unique_inverse unique_values unpackbits unravel_index unwrap vander var vdot
    vsplit vstack where
"""
"""Functions that give a view or run kernels."""
ABOUT_ARRAYS = """
    base_repr binary_repr can_cast common_type iscomplexobj isfortran isrealobj isscalar
    may_share_memory min_scalar_type ndim result_type shape shares_memory size
"""
"""Functions that need no values."""
DOWNLOADING = """
    array2string array_repr array_str format_float_positional format_float_scientific save
    savetxt savez savez_compressed
"""
UPLOADING = """
    frombuffer fromfile fromiter fromstring genfromtxt load loadtxt
"""
METHODS = """
    all any argmax argmin argpartition argsort byteswap choose clip compress conj conjugate
    cumprod cumsum diagonal dot flatten max mean min nonzero partition prod ptp put ravel repeat
    reshape round searchsorted sort squeeze std sum swapaxes take trace transpose var view
"""
LINALG = """
    cholesky cond cross det eig eigh eigvals eigvalsh inv lstsq matmul matrix_power matrix_rank
    matrix_transpose norm pinv qr slogdet solve svd tensordot tensorinv tensorsolve
"""
FFT = """
    fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn
    rfft rfft2 rfftfreq rfftn
"""
RANDOM = """
    beta binomial chisquare choice dirichlet exponential f gamma geometric gumbel hypergeometric
    laplace logistic lognormal logseries multinomial multivariate_normal negative_binomial
    noncentral_chisquare noncentral_f normal pareto permutation poisson power rand randint randn
    random random_integers random_sample ranf rayleigh sample seed shuffle standard_cauchy
    standard_exponential standard_gamma standard_normal standard_t triangular uniform vonmises
    wald weibull zipf
"""
ASSERTIONS = """
    assert_allclose assert_array_almost_equal assert_array_almost_equal_nulp assert_array_equal
    assert_array_less assert_array_max_ulp
"""
STREAMS = """
    Stream ExternalStream Event Graph Device get_current_stream get_elapsed_time
"""
MEMORY = """
    BaseMemory Memory MemoryAsync UnownedMemory PinnedMemory MemoryPointer PinnedMemoryPointer
    MemoryPool MemoryAsyncPool PinnedMemoryPool alloc alloc_pinned_memory malloc_async
    get_allocator set_allocator set_pinned_memory_allocator using_allocator
"""

_WAITING = """
    argwhere asarray_chkfinite bincount compress delete extract flatnonzero intersect1d nonzero
    place setdiff1d setxor1d tril_indices trim_zeros triu_indices union1d unique unique_all
    unique_counts unique_inverse unique_values
"""
WAITING = frozenset(_WAITING.split())
"""Functions that always wait. A wait that is not certain is left out: it could hide a race."""
_NO_WORKSPACE = """
    angle arange around astype bartlett blackman clip conj conjugate copy diag eye fix flatten
    hamming hanning i0 identity kaiser linspace normal rand randn random random_sample ravel reshape
    resize round sinc standard_normal tri uniform where
"""
NO_WORKSPACE = frozenset(_NO_WORKSPACE.split())
"""Functions that take nothing from the pool but their result. Any other may."""
_FROM_A_SEED = """
    beta binomial chisquare dirichlet f gamma geometric hypergeometric logistic logseries
    negative_binomial noncentral_chisquare noncentral_f poisson standard_gamma standard_t vonmises
    zipf
"""
FROM_A_SEED = frozenset(_FROM_A_SEED.split())
"""These distributions use no state on the GPU."""
_WITHOUT_FFT = """
    convolve2d correlate2d detrend fftfreq fftshift filtfilt hamming hann ifftshift lfilter
    lfilter_zi medfilt medfilt2d order_filter rfftfreq sepfir2d sosfilt sosfilt_zi sosfiltfilt
    upfirdn
"""
WITHOUT_FFT = frozenset(_WITHOUT_FFT.split())
"""The functions of `cupyx.scipy`'s `fft` and `signal` that use no plan. Any other may."""
MEASUREMENTS = frozenset(
    {"maximum", "mean", "median", "minimum", "standard_deviation", "sum", "sum_labels", "variance"}
)
"""The functions of `cupyx.scipy.ndimage` that leave a single number on the GPU."""
KEEP_ORDER = ("astype", "copy", "dot", "matmul")
BY_CUBLAS = ("einsum", "inner", "tensordot")
WAITING_LAST = ("nanmax", "nanmin", "unravel_index")
"""Functions that check their result, and so leave no work behind."""
IN_PLACE = frozenset(
    {f"cupy.{name}" for name in ("put", "putmask", "place", "fill_diagonal", "put_along_axis")}
    | {"ndarray.put", "ndarray.sort", "ndarray.partition", "cupy.random.shuffle"}
)
# fmt: off
UPLOAD_NUMPY = {"choice", "histogram", "percentile", "put", "quantile", "take"}
TAKE_NUMPY = UPLOAD_NUMPY | {
    "array_split", "dsplit", "hsplit", "pad", "reshape", "roll", "split", "tile", "transpose",
    "vsplit",
}
ALIASES = {
    "Inf": "inf", "Infinity": "inf", "infty": "inf", "NaN": "nan", "NAN": "nan",
    "float_": "float64", "complex_": "complex128", "round_": "round", "product": "prod",
    "cumproduct": "cumprod", "alltrue": "all", "sometrue": "any", "trapz": "trapezoid",
    "row_stack": "vstack",
}
# fmt: on

_NOT_FOLLOWED = {
    "cupy": """
        DataSource ModuleDeprecationWarning NINF NZERO PINF PZERO VisibleDeprecationWarning
        apply_along_axis apply_over_axes asfarray broadcast byte_bounds cfloat cublas
        disable_experimental_feature_warning disp exceptions find_common_type flatiter
        format_parser fromDlpack from_dlpack get_array_wrap in1d issctype
        issubclass_ issubsctype make_aligned_dtype mask_indices msort obj2sctype piecewise
        poly1d polynomial require roots safe_eval sctype2char set_string_function
        singlecomplex who cumulative_sum cumulative_prod
    """,
    "cupy.cuda": """
        CFunctionAllocator Function ManagedMemory MemoryHook Module PythonFunctionAllocator
        common compiler cub cublas cufft curand cusolver cusparse cutensor device driver
        function get_cublas_handle get_cuda_path get_device_id get_hipcc_path
        get_local_runtime_version get_nvcc_path get_rocm_path graph is_available jitify
        malloc_managed memory memory_hook memory_hooks nccl nvrtc nvtx pinned_memory profile
        profiler runtime stream texture thrust
    """,
    "cupy.random": """
        BitGenerator MRG32k3a Philox4x3210 RandomState XORWOW bytes default_rng get_random_state
        reset_states set_random_state
    """,
    "cupy.fft": "config",
    "cupy.linalg": "",
    "cupyx": """
        DeviceSynchronized GeneralizedUFunc allow_synchronize cusolver cusparse cutensor
        distributed errstate get_runtime_info geterr jit lapack linalg optimizing profiler scipy
        seterr signal time tools
    """,
}
"""The rest of these modules. Any other module is taken to have every name."""


def exists(module: str, name: str) -> bool:
    """Whether the real library may have a name that has no stand-in."""
    if module == "cuda.bindings.runtime":
        return name.lower().startswith("cu") or name in ("dim3", "getLocalRuntimeVersion")
    return module not in _NOT_FOLLOWED or name in _NOT_FOLLOWED[module].split() or name[0] == "_"


def waits_now(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a function waits when it is given these arguments."""
    if name == "histogram":
        bins = args[1] if len(args) > 1 else kwargs.get("bins", 10)
        return isinstance(bins, int) and len(args) < 3 and kwargs.get("range") is None
    if name == "randint":
        low, high = (*args, kwargs.get("high"), None)[:2] if args else (0, 1)
        count = high - low if high is not None and low is not None else low
        return isinstance(count, int) and count.bit_count() > 1 and kwargs.get("size") != 0
    if name == "putmask":
        return len(args) == 3 and (np.isscalar(args[2]) or args[2].shape == args[0].shape)
    if name in ("eigh", "svd"):  # These waits are cuSOLVER's, and were seen for one plain matrix.
        return len(args) == 1 and not kwargs and args[0].ndim == 2
    if name == "average":
        return kwargs.get("weights") is not None
    return name == "where" and len(args) + len(kwargs) == 1
