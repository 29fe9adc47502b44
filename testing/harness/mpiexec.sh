#!/usr/bin/env bash
# Usage: mpiexec.sh MPIEXEC ARGUMENT...
# Runs Open MPI's or MPICH's launcher inside a test: as any user, with more ranks
# than cores, and over shared memory alone.
set -euo pipefail

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export PRTE_MCA_plm=^ssh OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm
# Open MPI names its files after the launcher's pid, which is the same in every
# sandbox, so in /dev/shm two tests would read each other's messages.
export OMPI_MCA_btl_sm_backing_directory=$TEST_TMPDIR
export UCX_TLS=self,sm FI_PROVIDER=tcp FI_TCP_IFACE=lo HYDRA_IFACE=lo
export HOME=${HOME:-$TEST_TMPDIR}

# MPI keeps memory to the end, and Open MPI's hooks overwrite ASan's own.
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 OMPI_MCA_memory=^patcher
# The ranks must not share one report.
unset XML_OUTPUT_FILE TEST_PREMATURE_EXIT_FILE

launcher=$(readlink -f "$1")
shift
exec "$launcher" "$@"
