"""The table of communication. The names are those that each library's source declares."""

import pytest

from tracemerge.timeline.model.communication import (
    CommunicationNames,
    operation_name,
    synchronises,
    xla_operation,
)

operation = CommunicationNames().operation

# Each rank runs one of these for an operation, and it waits for all ranks.
SYNCHRONISING = {
    "all_reduce": [
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        "_Z40ncclDevKernel_AllReduce_Sum_bf16_RING_LL24ncclDevKernelArgsStorageILm4096EE",
        "ncclSymkDevKernel_AllReduce_AGxLL_R_sum_bf16",
        "ncclAllReduceRingLLKernel_sum_f32(ncclColl)",
        "gloo:all_reduce",
        "void mscclpp::collective::allreduceNvlsPacket<float>(float*)",
        "void allreduce7<__half>(__half*)",
        "void sglang::allreduce_LL_1node<__nv_bfloat16>(mscclpp::MemoryChannelDeviceHandle*)",
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)",
        "_ZN5aiter26cross_device_reduce_2stageI14__hip_bfloat16Li8EEEvPNS_8RankDataE.kd",
        "void aiter::allreduce_fusion_kernel_1stage<__half, __half, 8>(aiter::RankData*) [clone .kd]",
        "void quickreduce::allreduce_prototype_twoshot<quickreduce::AllReduceTwoshot<__half>, __half>(int)",
        "void (anonymous namespace)::all_reduce_one_shot_push_kernel<__half, 8u, true>(int)",
        "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_twoshot_sync<1, half, 2>(int)",
        "void flashinfer::trtllm_mnnvl_allreduce::oneshotAllreduceFusionKernel<8, half>(half*)",
        "void flashinfer::trtllm_moe_allreduce_fusion::moereduce_allreduce_fusion_kernel_oneshot_lamport()",
        "void tensorrt_llm::kernels::twoShotAllReduceKernel<half, 8>(AllReduceParams)",
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
        "_ZN12_GLOBAL__N_126two_shot_all_reduce_kernelIfLi16ELi8EEEvPPT_",
        "void rdxn_on_stream_kernel<float, (rdxn_ops)0>(int, float*)",
    ],
    "all_gather": [
        "void aiter::allgather_vec<__half, 8>(aiter::RankData*)",
        "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)",
        "void fcollect_on_stream_kernel<float>(int, float*)",
    ],
    "reduce_scatter": ["void aiter::reduce_scatter_cross_device_store<__half, 8>(aiter::RankData*)"],
    "barrier": [
        "c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)",
        "_ZN4c10d16symmetric_memoryL14barrier_kernelEPPjiiim",
        "void deep_ep::intranode::notify_dispatch<8>(int const*)",
        "void deep_ep::legacy::intranode::barrier<8>(int**, int)",
        "void dpsk::ep::internode::notify_dispatch<false, 8>(int const*)",
        "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)2>(int, int)",
        "rocshmem::rocshmem_barrier_all_kernel()",
    ],
}

# These need not wait for all ranks, or are one of several for an operation.
OTHER_COMMUNICATION = {
    "collective": [
        "ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>)",
        "void rcclGenericKernel<1, false>(ncclDevKernelArgsStorage<4096ul>)",
        "rccl_main_kernel(ncclDevComm*, unsigned long, ncclWork*)",
        "void mscclpp::executionKernel<float>(int, float*)",
        "oneccl_invoke_barrier",
        "void userbuffers_fp16_sum_inplace_gpu_rw_ag<2>(int)",
    ],
    "send_recv": ["ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclWorkElem)", "hcom_batchSendRecv__128_4_1"],
    "dispatch": [
        "void deep_ep::internode_ll::dispatch<true, false, 7168>(void*)",
        "_ZN7deep_ep9intranode8dispatchILi8ELi768ELi8192EEEvP4int4",
        "void deep_ep::elastic::hybrid_dispatch_impl<8>(void*)",
        "void tensorrt_llm::kernels::moe_alltoall::moeA2ADispatchKernel<8>(int const*)",
    ],
    "combine": ["void dpsk::ep::internode::combine<false, 8, __nv_bfloat16>(int4*)"],
    "notify": ["void deep_ep::internode::cached_notify<false>(int)"],
    "all_to_all": [
        "flashinfer::trtllm_alltoall::moeAllToAllKernel(flashinfer::trtllm_alltoall::MoeEpWorldInfo)",
        "c10d::nvshmem_extension::allToAllV_2d(void*, void*)",
        "rocshmem::rocshmem_alltoallmem_kernel(unsigned long*, void*)",
        "hcom_alltoallv__35_2_1",
    ],
    "all_reduce": [
        "oneccl_allreduce_pcie<half>",
        "_ZTS21oneccl_allreduce_pcieIfE",
        "AllreduceMediumKernel_GlobalSync<float>",
        "hcom_allReduce__503_105_1",
        "Default/AllReduce-op7_0",
    ],
    "signal": [
        "c10d::symmetric_memory::wait_signal_kernel(unsigned int**)",
        "nvshmemi_signal_op_kernel(int)",
    ],
    "transfer": ["nvshmemi_proxy_rma_entrypoint(void*)", "rocshmem::rocshmem_putmem_kernel(void*)"],
}

COMPUTE = [
    "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
    "void deep_ep::internode::get_dispatch_layout<256, 32, 8>(long const*)",
    "void deep_ep::elastic::combine_reduce_epilogue_impl<8>(void*)",
    "void tensorrt_llm::kernels::moe_alltoall::moeA2APrepareCombineKernel<8>(unsigned char*)",
    "void flashinfer::trtllm_allreduce::lamport_initialize_kernel<half>(half*, unsigned long)",
    "void aiter::local_device_load_rmsnorm<__half, 512, 2>(aiter::RankSignals)",
    "void at::native::_scatter_gather_elementwise_kernel<128, 4>(int)",
    "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float>>(at::native::ReduceOp<float>)",
    "void cub::DeviceReduceByKeyKernel<cub::DispatchReduceByKey<long*, long*>>(long*)",
    "void cutlass::device_kernel<flash::FlashAttnBwd<flash::CollectiveMainloopBwd<2>>>(int)",
    "void fill<quickreduce::AllReduceTwoshot<__half>>(vllm::cross_device_reduce_1stage*)",
    "_Z4fillIN7deep_ep9intranode8dispatchEEvv",
    "void (anonymous namespace)::groupnorm_kernel_dispatch_up<__hip_bfloat16, 1024u>(unsigned int)",
    "triton_poi_fused_add_one_shot_all_reduce_0",
    "moe_combine_weights",
    "dispatch",
    "barrier_kernel(int*)",
    "input_reduce_fusion_3",
    "_ZN",
    "_Z9999a",
    "",
]


def cases(names_by_operation):
    return [(name, kind) for kind, names in names_by_operation.items() for name in names]


@pytest.mark.parametrize(("name", "kind"), cases(SYNCHRONISING))
def test_kernels_that_synchronise(name, kind):
    assert operation_name(operation(name)) == kind
    assert synchronises(operation(name))


@pytest.mark.parametrize(("name", "kind"), cases(OTHER_COMMUNICATION))
def test_kernels_that_only_communicate(name, kind):
    assert operation_name(operation(name)) == kind
    assert not synchronises(operation(name))


@pytest.mark.parametrize("name", COMPUTE)
def test_a_word_in_a_name_does_not_make_communication(name):
    assert operation(name) is None


@pytest.mark.parametrize(
    ("text", "kind", "is_synchronising"),
    [
        ("all-reduce", "all_reduce", True),
        ("%all-gather.12", "all_gather", True),
        ("psum_invariant.3", "all_reduce", True),
        ("psum_scatter.1.2", "reduce_scatter", True),
        ("all-reduce-start", "all_reduce", False),
        ("all-gather-done.1", "all_gather", False),
        ("all-reduce-scatter fusion", "reduce_scatter", False),
        ("ragged-all-to-all", "all_to_all", False),
        ("collective-permute-done", "collective_permute", False),
        ("collective-broadcast", "broadcast", False),
        ("async-collective-start.4", "collective", False),
        ("recv-done", "recv", False),
    ],
)
def test_xla_collectives(text, kind, is_synchronising):
    assert operation_name(xla_operation(text)) == kind
    assert synchronises(xla_operation(text)) == is_synchronising


@pytest.mark.parametrize(
    "text",
    ["gather fusion", "scatter fusion", "reduce.3", "copy-start", "async-done", "host send", "after-all"],
)
def test_other_xla_ops(text):
    assert xla_operation(text) is None
