"""The signatures of the fbgemm operators that have converters, for a process without fbgemm."""

_PERMUTE = (
    "(Tensor permute, Tensor lengths, Tensor values, Tensor? weights=None, "
    "SymInt? permuted_lengths_sum=None) -> (Tensor, Tensor, Tensor?)"
)
_TO_DENSE = (
    "(Tensor values, Tensor[] offsets, SymInt[] max_lengths, float padding_value=0.) -> Tensor"
)
_FROM_DENSE = "(Tensor dense, Tensor[] x_offsets, SymInt? total_L=None) -> "
_SELECT = "(Tensor values, Tensor indices, Tensor input_offsets, Tensor output_offsets, "
_LEVEL = "(Tensor values, Tensor offsets, SymInt max_sequence_length"
_WITH_DENSE = "(Tensor x_values, Tensor[] x_offsets, Tensor y) -> "
_WITH_TWO = "(Tensor x_values, Tensor[] x_offsets, Tensor y_0, Tensor y_1) -> "
_WITH_OFFSETS = "(Tensor, Tensor[])"
_SOFTMAX = "(Tensor values, Tensor x_offsets, int max_L) -> "
_BY_DENSE = "(Tensor x_values, Tensor x_offsets, Tensor y, int max_L) -> "
_BY_JAGGED = "(Tensor x_values, Tensor y_values, Tensor x_offsets, int max_L) -> Tensor"
_OF_VECTORS = "(Tensor v, Tensor a_values, Tensor a_offsets) -> Tensor"
_POOLED = (
    "(Tensor pooled_embs, Tensor offset_dim_list, Tensor permute_list, "
    "Tensor inv_offset_dim_list, Tensor inv_permute_list) -> Tensor"
)

FBGEMM = {
    "asynchronous_complete_cumsum": "(Tensor t_in) -> Tensor",
    "asynchronous_exclusive_cumsum": "(Tensor t_in) -> Tensor",
    "asynchronous_inclusive_cumsum": "(Tensor t_in) -> Tensor",
    "batched_dense_vec_jagged_2d_mul": _OF_VECTORS,
    "batched_dense_vec_jagged_2d_mul_forward": _OF_VECTORS,
    "block_bucketize_sparse_features": (
        "(Tensor lengths, Tensor indices, bool bucketize_pos, bool sequence, Tensor block_sizes, "
        "SymInt my_size, Tensor? weights=None, Tensor? batch_size_per_feature=None, "
        "SymInt max_B=-1, Tensor[]? block_bucketize_pos=None, bool keep_orig_idx=False, "
        "Tensor? total_num_blocks=None, Tensor? keep_orig_idx_per_feature=None) "
        "-> (Tensor, Tensor, Tensor?, Tensor?, Tensor?)"
    ),
    "bucketize_sparse_features": (
        "(Tensor lengths, Tensor indices, bool bucketize_pos, SymInt my_size, "
        "Tensor? weights=None) -> (Tensor, Tensor, Tensor?, Tensor?)"
    ),
    "dense_to_jagged": _FROM_DENSE + _WITH_OFFSETS,
    "dense_to_jagged_forward": _FROM_DENSE + "Tensor",
    "expand_into_jagged_permute": (
        "(Tensor permute, Tensor input_offset, Tensor output_offset, SymInt output_size) -> Tensor"
    ),
    "group_index_select_dim0": "(Tensor[] input_group, Tensor[] indices_group) -> Tensor[]",
    "invert_permute": "(Tensor permute) -> Tensor",
    "jagged_1d_to_dense": _LEVEL + ", int padding_value) -> Tensor",
    "jagged_2d_to_dense": _LEVEL + ") -> Tensor",
    "jagged_dense_bmm": _BY_DENSE + "(Tensor, Tensor)",
    "jagged_dense_bmm_forward": _BY_DENSE + "Tensor",
    "jagged_dense_dense_elementwise_add_jagged_output": _WITH_TWO + _WITH_OFFSETS,
    "jagged_dense_dense_elementwise_add_jagged_output_forward": _WITH_TWO + "Tensor",
    "jagged_dense_elementwise_add": _WITH_DENSE + "Tensor",
    "jagged_dense_elementwise_add_jagged_output": _WITH_DENSE + _WITH_OFFSETS,
    "jagged_dense_elementwise_mul": _WITH_DENSE + _WITH_OFFSETS,
    "jagged_dense_elementwise_mul_forward": _WITH_DENSE + "Tensor",
    "jagged_index_select": (
        "(Tensor values, Tensor lengths, Tensor indices, int? num_dense_output_rows=None) "
        "-> Tensor[]"
    ),
    "jagged_index_select_2d_forward": _SELECT + "int num_dense_output_rows) -> Tensor",
    "jagged_index_select_2d_forward_v2": _SELECT + "int? num_dense_output_rows=None) -> Tensor",
    "jagged_jagged_bmm": _BY_JAGGED,
    "jagged_jagged_bmm_forward": _BY_JAGGED,
    "jagged_slice": (
        "(Tensor x_values, Tensor x_lengths, Tensor start, int slice_length) -> (Tensor, Tensor)"
    ),
    "jagged_softmax": _SOFTMAX + "(Tensor, Tensor)",
    "jagged_softmax_forward": _SOFTMAX + "Tensor",
    "jagged_to_padded_dense": _TO_DENSE,
    "jagged_to_padded_dense_forward": _TO_DENSE,
    "keyed_jagged_index_select_dim1": (
        "(Tensor values, Tensor lengths, Tensor offsets, Tensor indices, SymInt batch_size, "
        "Tensor? weights=None, SymInt? selected_lengths_sum=None) -> Tensor[]"
    ),
    "lengths_range": "(Tensor t_in, SymInt[]? shape=None) -> Tensor",
    "masked_select_jagged_1d": (
        "(Tensor values, Tensor lengths, Tensor mask, bool? check_length=False) -> (Tensor, Tensor)"
    ),
    "offsets_range": "(Tensor offsets, SymInt range_size) -> Tensor",
    "pack_segments": "(Tensor t_in, Tensor lengths, SymInt max_length) -> Tensor",
    "permute_1D_sparse_data": _PERMUTE,
    "permute_2D_sparse_data": _PERMUTE,
    "permute_2D_sparse_data_input1D": _PERMUTE.replace("values, ", "values, SymInt stride, "),
    "permute_pooled_embs": _POOLED,
    "permute_pooled_embs_auto_grad": _POOLED,
    "permute_sparse_features": (
        "(Tensor permute, Tensor lengths, Tensor indices, Tensor? weights=None) "
        "-> (Tensor, Tensor, Tensor?)"
    ),
    "segment_sum_csr": "(SymInt batch_size, Tensor csr_seg, Tensor values) -> Tensor",
}
