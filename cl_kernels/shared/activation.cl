// Activations on a vector of floats. Option: ACTIVATION, the name of one function below.
//
// Each takes its limit at infinity and keeps NaN, so they compare and select where fmin and fmax
// would drop a NaN. `a` is the upper bound or the slope, `b` the lower bound or the intercept.

#define DEFINE_ACTIVATION(name) INLINE float_vec JOIN(apply_, name)(float_vec x, float a, float b)

INLINE float_vec at_least(float_vec x, float low) { return x < low ? (float_vec)low : x; }
INLINE float_vec at_most(float_vec x, float high) { return x > high ? (float_vec)high : x; }

// x * gate, where a closed gate gives zero for an infinite x too.
INLINE float_vec gated(float_vec x, float_vec gate)
{
    return ((gate == 0.0f) & (x == x)) ? (float_vec)0.0f : x * gate;
}

// 2^x for x <= 0, to 2 ulp and flushed to zero below 2^-126. Written out because PoCL calls a
// library for exp, which costs more than the rest of the epilogue.
INLINE float_vec power_of_two(float_vec x)
{
    const float_vec shifted = at_least(x, -127.0f) + 0x1.8p23f, f = x - (shifted - 0x1.8p23f);
    const float_vec power = JOIN(as_float, N0)((JOIN(as_uint, N0)(shifted) + 127u) << 23);
    const float_vec series = 1.0f + f * (6.931472067e-1f + f * (2.402265108e-1f + f * (5.550327190e-2f +
                             f * (9.618035935e-3f + f * (1.340044171e-3f + f * 1.546737307e-4f)))));
    return x < -126.0f ? (float_vec)0.0f : series * power;
}

INLINE float_vec sigmoid(float_vec x)
{
    const float_vec small = power_of_two(-M_LOG2E_F * fabs(x));
    return (x < 0.0f ? small : (float_vec)1.0f) / (1.0f + small);
}

DEFINE_ACTIVATION(identity) { return x; }
DEFINE_ACTIVATION(relu) { return at_least(x, 0.0f); }
DEFINE_ACTIVATION(bounded_relu) { return at_most(at_least(x, 0.0f), a); }
DEFINE_ACTIVATION(lu_bounded_relu) { return at_most(at_least(x, b), a); }
DEFINE_ACTIVATION(leaky_relu) { return x < 0.0f ? gated(x, a) : x; }
DEFINE_ACTIVATION(logistic) { return sigmoid(x); }
DEFINE_ACTIVATION(tanh) { return tanh(at_most(at_least(x, -20.0f), 20.0f)); }
DEFINE_ACTIVATION(soft_relu) { return at_least(x, 0.0f) + log1p(power_of_two(-M_LOG2E_F * fabs(x))); }
DEFINE_ACTIVATION(elu) { return x < 0.0f ? a * expm1(at_least(x, -100.0f)) : x; }
DEFINE_ACTIVATION(linear) { return gated(x, a) + b; }
DEFINE_ACTIVATION(abs) { return fabs(x); }
DEFINE_ACTIVATION(square) { return x * x; }
DEFINE_ACTIVATION(sqrt) { return sqrt(x); }
DEFINE_ACTIVATION(hard_swish) { return gated(x, at_most(at_least(x + 3.0f, 0.0f), 6.0f) * (1.0f / 6)); }
DEFINE_ACTIVATION(swish) { return gated(x, sigmoid(gated(x, a))); }
DEFINE_ACTIVATION(gelu_tanh) { return gated(x, sigmoid(x * (1.5957691216f + 0.0713548163f * x * x))); }

// The normal distribution's tail is 2^(t*t * -log2(e)/2 + P(t)) for t = |x|, with P a least-squares
// fit on [0, 6] (absolute error 4e-8). Unlike 1 + erf, it does not cancel for negative x.
DEFINE_ACTIVATION(gelu)
{
    const float_vec t = fabs(x), u = at_most(t, 6.0f);
    // Not a table, which Mesa would read from memory.
    const float_vec high = (((-1.877198145e-08f * u + 5.949714678e-07f) * u - 8.065264218e-06f) * u +
                            5.906418787e-05f) * u - 2.178586183e-04f;
    const float_vec fit = (((((high * u - 1.328622149e-04f) * u + 7.116195883e-03f) * u - 5.256159951e-02f) * u +
                            2.621688251e-01f) * u - 1.151109742e+00f) * u - 9.999998850e-01f;
    const float_vec tail = power_of_two(fit - 0.7213475204f * t * t);
    return gated(x, x < 0.0f ? tail : 1.0f - tail);
}
