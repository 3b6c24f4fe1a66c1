"""MRC, the multipath RDMA transport, on a fabric of network namespaces."""
