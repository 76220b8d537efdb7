// The header of a stand-in wheel, as far as transposes and RoPE need it. MINOR is defined before it.
typedef void* NVTETensor;
typedef struct CUstream_st* cudaStream_t;
enum NVTEDType { kNVTEByte, kNVTEInt32 = 2, kNVTEFloat32 = 4, kNVTEFloat16, kNVTEBFloat16 };
enum NVTEScalingMode { NVTE_DELAYED_TENSOR_SCALING };
enum NVTETensorParam { kNVTERowwiseData };
enum NVTE_QKV_Format { NVTE_SBHD, NVTE_BSHD };
struct NVTEBasicTensor;

extern "C" {
NVTETensor nvte_create_tensor(NVTEScalingMode scaling_mode);
void nvte_destroy_tensor(NVTETensor tensor);
void nvte_set_tensor_param(NVTETensor* tensor, NVTETensorParam param_name, const NVTEBasicTensor* param);

// A release that te-check has never seen turns these around, and gives RoPE a new parameter.
#if MINOR >= 99
void nvte_transpose(cudaStream_t stream, NVTETensor transposed_output, const NVTETensor input);
#else
void nvte_transpose(const NVTETensor input, NVTETensor transposed_output, cudaStream_t stream);
#endif

void nvte_fused_rope_backward(const NVTETensor output_grads, const NVTETensor cu_seqlens, const NVTETensor freqs,
#if MINOR >= 10
                              const NVTETensor start_positions,
#endif
#if MINOR >= 99
                              const float novelty,
#endif
                              NVTETensor input_grads, NVTE_QKV_Format qkv_format, bool interleaved, int cp_size,
                              int cp_rank, int s, int b, int h, int d, int d2, int stride_s_or_t, int stride_b,
                              int stride_h, int stride_d, cudaStream_t stream);
}
