"""How jobs start and end. Ranks are forks of this process, so PyTorch is imported once."""

import atexit
import contextlib
import ctypes
import functools
import importlib.metadata
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import traceback
import unittest
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import weft

TIMEOUT = 60


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def check_sum(group=None):
    tensor = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == sum(rank + 1 for rank in dist.get_process_group_ranks(group))


def interrupt_soon():
    """From a thread, which could not run if the waiting one kept the GIL."""
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()


def exit_as_python_does():
    """For a fork, which must not return into the test."""
    atexit._run_exitfuncs()
    ctypes.CDLL(None).exit(0)


def start_workers(worker, size, join=True):
    method = f"tcp://127.0.0.1:{free_port()}"
    return torch.multiprocessing.start_processes(worker, [method], size, join, start_method="fork")


class Lifecycle(unittest.TestCase):
    def run_ranks(self, body, size=2, codes=None):
        """Calls body(rank) in each of `size` processes, with the variables of env://."""
        variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        children = []
        for rank in range(size):
            if child := os.fork():
                children.append(child)
                continue
            try:
                signal.alarm(TIMEOUT)
                signal.signal(signal.SIGINT, signal.default_int_handler)
                os.environ.update(variables, RANK=str(rank), WORLD_SIZE=str(size))
                body(rank)
                exit_as_python_does()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        ends = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        self.assertEqual(ends, codes or [0] * size)

    def fails(self, pattern):
        return self.assertRaisesRegex(dist.DistBackendError, pattern)

    def test_the_wheel_is_typed_and_has_its_own_libraries(self):
        files = {str(file) for file in importlib.metadata.files("weft")}
        self.assertLessEqual({"weft/py.typed", "weft/_native.pyi"}, files)
        package = Path(weft.__file__).parent
        loaded = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
        for library in (package / "lib").iterdir():
            self.assertIn(str(library), loaded)

    def test_the_extension_needs_no_more_than_gcc_12s_library(self):
        contents = Path(weft._native.__file__).read_bytes()
        for name, newest in [(rb"GLIBCXX_3\.4\.(\d+)", 30), (rb"CXXABI_1\.3\.(\d+)", 13)]:
            self.assertLessEqual(max(map(int, re.findall(name, contents))), newest)

    def test_gloo_works_beside_a_pytorch_whose_symbols_are_global(self):
        script = """
import ctypes, torch, torch.distributed as dist, weft
# gloo::transport::tcp::Pair::close(), of PyTorch's own Gloo.
assert ctypes.CDLL(None)._ZN4gloo9transport3tcp4Pair5closeEv
dist.init_process_group("weft")
assert weft.backend_name() == "gloo"
for group in [None, dist.new_group(backend="gloo")]:
    tensor = torch.arange(100_000) * (dist.get_rank() + 1)
    dist.all_reduce(tensor, group=group)
    assert tensor.equal(torch.arange(100_000) * 3)
dist.destroy_process_group()
"""
        subprocess.run(
            [os.environ["WEFT_RUN"], "-n", "2", "--", sys.executable, "-c", script],
            env=os.environ | {"TORCH_USE_RTLD_GLOBAL": "1", "WEFT_BACKEND": "gloo"},
            timeout=120,
            check=True,
        )

    def test_a_wheel_for_another_pytorch_says_so(self):
        folder = tempfile.mkdtemp()
        copied = shutil.copytree(Path(weft.__file__).parent, Path(folder, "weft"))
        (copied / "torch_version.txt").write_text("2.9.1")
        ran = subprocess.run(
            [sys.executable, "-c", "import weft"], cwd=folder, capture_output=True, text=True
        )
        self.assertIn(f"built for PyTorch 2.9.1, but PyTorch {torch.__version__} is", ran.stderr)

    def test_every_init_method_again_and_again(self):
        folder, port = tempfile.mkdtemp(), free_port()

        def body(rank):
            place = {"rank": rank, "world_size": 3}
            for options in [
                {},
                {"init_method": f"tcp://127.0.0.1:{port}", **place},
                {"init_method": f"file://{folder}/method", **place},
                {"store": dist.FileStore(f"{folder}/store"), **place},
            ]:
                for _ in range(8):
                    dist.init_process_group("weft", **options)
                    self.assertEqual(dist.get_backend(), "weft")
                    check_sum(dist.new_group())
                    dist.destroy_process_group()

        self.run_ranks(body, size=3)

    def test_a_world_of_one(self):
        def body(rank):
            dist.init_process_group("weft", store=dist.HashStore(), rank=0, world_size=1)
            check_sum()

        self.run_ranks(body, size=1)

    def test_weft_cluster_makes_it_heterogeneous(self):
        def body(rank):
            os.environ["WEFT_CLUSTER"] = "ab"[rank // 2]
            dist.init_process_group("weft")
            self.assertEqual(weft.backend_name(), "heter(shm, gloo)")
            check_sum()

        self.run_ranks(body, size=4)

    def test_a_weft_group_in_a_gloo_world(self):
        def body(rank):
            dist.init_process_group("gloo")
            group = dist.new_group([1, 2], backend="weft")
            if rank:
                self.assertEqual(weft.backend_name(group), "shm")
                check_sum(group)
            dist.barrier()

        self.run_ranks(body, size=3)

    def test_gloo_for_the_cpu_and_weft_for_cuda(self):
        def body(rank):
            dist.init_process_group("cpu:gloo,cuda:weft")
            check_sum()
            self.assertNotIn("all_reduce", weft.history())
            self.assertEqual(dist.group.WORLD._get_backend(torch.device("cuda")).name(), "weft")

        self.run_ranks(body)

    def test_debug_mode_compares_shapes(self):
        def body(rank):
            dist.set_debug_level(dist.DebugLevel.DETAIL)
            dist.init_process_group("weft")
            check_sum(dist.new_group())
            self.assertIn("shm", weft.backend_name())
            with self.assertRaisesRegex(RuntimeError, "(?s)mismatch.*Shape"):
                dist.all_reduce(torch.ones((3, 2) if rank else (2, 3)))

        self.run_ranks(body)

    def test_a_group_with_its_own_store_and_ranks(self):
        """Two ranks train, and the second sends weights to a server that has no world."""
        ports = [free_port() for _ in range(3)]

        def body(process):
            trains = process < 2
            os.environ["WEFT_STORE"] = f"127.0.0.1:{ports[trains]}"
            rank, size = (process, 2) if trains else (0, 1)
            world = {"store": dist.HashStore(), "rank": rank, "world_size": size}
            if trains:
                dist.init_process_group("weft", **world)
            if process:
                rank, minute = process - 1, timedelta(minutes=1)
                store = dist.TCPStore("127.0.0.1", ports[2], 2, is_master=rank == 0)
                group, _ = dist.distributed_c10d._new_process_group_helper(
                    2, rank, [], "weft", store, "weights", timeout=minute
                )
                backend = weft.create_backend(dist.PrefixStore("bare", store), rank, 2)
                for each in (group, backend):
                    weights = torch.full([3], float(process))
                    each.broadcast(weights, 0).wait()
                    self.assertEqual(weights.tolist(), [1, 1, 1])
                    each.shutdown()
            if trains:
                check_sum()

        self.run_ranks(body, size=3)

    def test_a_new_group_has_its_own_timeout(self):
        def body(rank):
            dist.init_process_group("weft", timeout=timedelta(hours=1))
            if rank == 0:
                with self.fails("(?s)(?=.*rank 1)(?=.* 1s)"):
                    dist.new_group(timeout=timedelta(seconds=1))
            check_sum()

        self.run_ranks(body)

    def test_a_missing_rank_is_named(self):
        def body(rank):
            os.environ["WEFT_TIMEOUT"] = "300ms"
            with self.fails(f"rank {1 - rank}.* did not .* 300ms"):
                dist.init_process_group("weft", store=dist.HashStore(), rank=rank, world_size=2)

        self.run_ranks(body)

    def test_a_death_is_named(self):
        def body(clusters, rank):
            os.environ["WEFT_CLUSTER"] = clusters[rank]
            dist.init_process_group("weft")
            with contextlib.suppress(dist.DistBackendError):
                dist.barrier()
            if rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            with self.fails("rank 1 .* has died"):
                check_sum()

        for clusters in ("aaa", "abc"):
            self.run_ranks(functools.partial(body, clusters), size=3, codes=[0, -signal.SIGKILL, 0])

    def test_ctrl_c_ends_each_kind_of_wait(self):
        def raise_it(*_):
            raise KeyboardInterrupt

        def body(rank):
            dist.init_process_group("weft")
            tensor = torch.ones(1, 2)
            waits = [
                lambda group, loss: dist.all_reduce(tensor, group=group),
                lambda group, loss: dist.recv(tensor, 1, group),
                lambda group, loss: dist.barrier(group, async_op=True).get_future().wait(),
                lambda group, loss: weft.moe.dispatch(tensor, tensor.long(), 2, group),
                lambda group, loss: loss.backward(),
            ]
            cases = [(wait, signal.default_int_handler) for wait in waits] + [(waits[0], raise_it)]
            for wait, handler in cases:
                group = dist.new_group()
                model = DistributedDataParallel(torch.nn.Linear(2, 1), process_group=group)
                loss = model(tensor)
                dist.barrier()
                if rank == 0:
                    signal.signal(signal.SIGINT, handler)
                    interrupt_soon()
                    with self.assertRaises(KeyboardInterrupt):
                        wait(group, loss)
                else:
                    with self.fails("rank 0 .* interrupted by a signal"):
                        dist.recv(tensor, 0, group, tag=1)

        self.run_ranks(body)

    def test_ctrl_c_ends_joining(self):
        def body(rank):
            if rank == 1:
                os.environ["WEFT_STORE"] = f"127.0.0.1:{free_port()}"
            interrupt_soon()
            with self.assertRaises(KeyboardInterrupt):
                store = dist.HashStore()
                dist.init_process_group("weft", store=store, rank=1 - rank, world_size=2)

        self.run_ranks(body)

    def test_ctrl_c_ends_pytorchs_rendezvous(self):
        def body(rank):
            os.environ["MASTER_PORT"] = str(free_port())
            for method in ("env://", f"tcp://127.0.0.1:{free_port()}"):
                interrupt_soon()
                with self.assertRaises(KeyboardInterrupt):
                    dist.init_process_group("weft", method, rank=rank, world_size=3)

        self.run_ranks(body)

    def test_forked_workers_that_return_have_not_died(self):
        def worker(rank, method):
            dist.init_process_group("weft", method, rank=rank, world_size=3)
            group = dist.new_group([1, 2])
            dist.barrier()
            if rank:
                time.sleep(0.5)
                check_sum(group)

        start_workers(worker, 3)

    def test_a_workers_exception_is_told_to_the_others(self):
        def worker(rank, method):
            dist.init_process_group("weft", method, rank=rank, world_size=2)
            if rank == 0:
                dist.recv(torch.ones(1), 1)
                raise LookupError("no such batch")
            with self.fails("(?s)rank 0 .* uncaught .* in worker.*LookupError: no such batch"):
                dist.send(torch.ones(1), 0)
                dist.barrier()

        workers = start_workers(worker, 2, join=False)
        for process in workers.processes:
            process.join(TIMEOUT)
        self.assertEqual([process.exitcode for process in workers.processes], [1, 0])

    def test_a_handler_that_returns_changes_nothing(self):
        def body(rank):
            dist.init_process_group("weft")
            side = dist.new_group()
            if rank == 0:
                # The other rank goes on only once the handler has run.
                signal.signal(signal.SIGINT, lambda *_: dist.barrier(side))
                interrupt_soon()
            else:
                dist.barrier(side)
                time.sleep(0.5)
            check_sum()

        self.run_ranks(body)

    def test_a_forked_child_disturbs_nothing(self):
        def body(rank):
            dist.init_process_group("weft")
            check_sum()
            if not (child := os.fork()):
                exit_as_python_does()
            self.assertEqual(os.waitpid(child, 0)[1], 0)
            check_sum()

        self.run_ranks(body)

    def test_destroying_ends_a_receive_that_nothing_matched(self):
        def body(rank):
            dist.init_process_group("weft", timeout=timedelta(hours=1))
            future = dist.irecv(torch.ones(1), 1).get_future() if rank == 0 else None
            tensor = torch.ones(2, 2).T
            dist.all_reduce(tensor, async_op=True)
            dist.destroy_process_group()
            self.assertEqual(tensor.tolist(), [[2, 2], [2, 2]])
            if future:
                self.assertTrue(future.done())
                self.assertRaises(dist.DistBackendError, future.wait)

        self.run_ranks(body)

    def run_script(self, text):
        """Starts two ranks, each with a pipe for its input."""
        variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
        variables["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # Its store warns if it cannot look up a name.
        script = "import sys, torch, torch.distributed as dist, weft\n" + textwrap.dedent(text)
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        ranks = [
            subprocess.Popen(
                [sys.executable, "-c", script],
                env={**os.environ, **variables, "RANK": str(rank)},
                text=True,
                **pipes,
            )
            for rank in range(2)
        ]
        for each in ranks:
            self.addCleanup(each.kill)
        return ranks

    def test_a_rank_that_fails_ends_while_its_peer_computes(self):
        for ending in [
            "sys.exit(3)",
            "dist.barrier(async_op=True); sys.exit(3)",
            "import threading; started = threading.Event(); tensor = torch.ones(1)\n"
            "    def wait(_): started.set(); dist.barrier(async_op=True).get_future().wait()\n"
            "    dist.group.WORLD.recv([tensor], 0, 1).get_future().then(wait)\n"
            "    dist.group.WORLD.send([tensor + 1], 0, 1); started.wait(); sys.exit(3)",
            "try: dist.barrier(async_op=True); sys.exit(3)\n"
            "    finally: dist.destroy_process_group()",
            "dist.isend(torch.ones(1 << 16), 1); sys.exit(3)",
            "try: dist.isend(torch.ones(1 << 16), 1); sys.exit(3)\n"
            "    finally: dist.destroy_process_group()",
            "try: dist.monitored_barrier(timeout=timedelta(0))\n"
            "    except RuntimeError: sys.exit(3)",
            "try: dist.all_reduce(torch.ones(1), dist.ReduceOp.BAND)\n"
            "    except RuntimeError: dist.destroy_process_group(); sys.exit(3)",
        ]:
            failing, computing = self.run_script(
                "from datetime import timedelta\n"
                'dist.init_process_group("weft")\n'
                "if dist.get_rank() == 0:\n"
                "    dist.recv(torch.ones(1), 1)\n"
                f"    {ending}\n"
                "dist.isend(torch.ones(1), 0)\n"
                "input()\n"
                "dist.barrier()\n"
            )
            self.assertEqual(failing.wait(TIMEOUT), 3, ending)
            self.assertRegex(computing.communicate("\n", TIMEOUT)[1], "BackendError: .*rank 0")

    def test_destroying_after_an_exception_tells_the_peers_which(self):
        def body(rank):
            dist.init_process_group("weft")
            side = dist.new_group()
            if rank == 0:
                dist.isend(torch.ones(1 << 16), 1, side)
                with self.assertRaises(LookupError):
                    try:
                        raise LookupError("no such batch")
                    finally:
                        dist.destroy_process_group(side)
            else:
                with self.fails(r"rank 0 .* after LookupError\('no such batch'\)"):
                    dist.barrier(side)
            check_sum()

        self.run_ranks(body)

    def test_a_rank_that_succeeds_finishes_its_calls_and_keeps_the_store(self):
        first, last = self.run_script(
            """
            dist.init_process_group("weft")
            tensor = torch.ones(2, 2).T
            if dist.get_rank() == 0:
                dist.all_reduce(tensor, async_op=True).get_future().then(lambda _: None)
                import atexit; atexit.register(print, "ending", flush=True)
            else:
                input()
                dist.all_reduce(tensor)
                input()
                dist.new_group([1], use_local_synchronization=True)
                print(tensor.sum().item())
            """
        )
        self.assertEqual(first.stdout.readline(), "ending\n")
        for _ in range(2):
            self.assertRaises(subprocess.TimeoutExpired, first.wait, 1)
            print(file=last.stdin, flush=True)
        self.assertEqual(last.communicate(timeout=TIMEOUT), ("8.0\n", ""))
        self.assertEqual((first.communicate(timeout=TIMEOUT)[1], first.returncode), ("", 0))

    def test_the_launcher_blames_the_rank_that_failed_and_not_the_first_to_exit(self):
        """Rank 1 fails, and exits with 7 well after rank 0, whose call has missed it."""
        script = Path(tempfile.mkdtemp(), "script.py")
        script.write_text(
            """
import atexit, contextlib, os, sys, torch, torch.distributed as dist
def die_slowly():
    linger = f"while [ -e /proc/{pids[0]} ]; do sleep 0.01; done; sleep 0.5; exit 7"
    os.execv("/bin/sh", ["sh", "-c", linger])
if os.environ["WEFT_RANK"] == "1":
    atexit.register(die_slowly)
import weft
dist.init_process_group("weft")
dist.destroy_process_group()
dist.init_process_group("weft")
pids = [each.pid for each in weft.members()]

# Rank 0 has caused a failure before, but the job has gone on since.
earlier = dist.new_group()
dist.barrier()
if dist.get_rank() == 0:
    earlier.abort()
else:
    with contextlib.suppress(dist.DistBackendError):
        dist.barrier(earlier)
side = dist.new_group()
dist.barrier()

def outlast_rank_zero():
    with contextlib.suppress(dist.DistBackendError):
        dist.recv(torch.ones(1), 0)

exec(sys.argv[1 + dist.get_rank()])
"""
        )
        for call, ending, *flags in [
            ("dist.barrier()", "raise LookupError"),
            ("dist.barrier()", "dist.destroy_process_group()"),
            ("dist.barrier()", "die_slowly()"),
            ("dist.barrier()", "die_slowly()", "--keep-going"),
            ("dist.barrier(side)", "dist.destroy_process_group(side); outlast_rank_zero()"),
            ("dist.barrier(side)", "side.abort(); outlast_rank_zero()"),
        ]:
            launcher = [os.environ["WEFT_RUN"], "-n", "2", "--grace", "1m", *flags, "--"]
            command = [*launcher, sys.executable, script, call, ending]
            ran = subprocess.run(command, capture_output=True, text=True)
            self.assertEqual(ran.returncode, 7, f"{ending}: {ran.stderr}")
            self.assertRegex(ran.stderr.splitlines()[-1], "rank 1 .* code 7")

    def test_three_jobs_and_an_uncaught_exception_through_a_relay(self):
        script = Path(tempfile.mkdtemp(), "script.py")
        script.write_text(
            """
import os, torch, torch.distributed as dist, weft
dist.init_process_group("weft")
dist.destroy_process_group()
rank = int(os.environ["RANK"])
dist.init_process_group("weft", f"file://{__file__}.store", rank=rank, world_size=2)
dist.destroy_process_group()
dist.init_process_group("weft")
next(dist.rendezvous("env://"))[0].set("key", "value")
assert "relay" in weft.backend_name()
try:
    dist.barrier()
    if rank == 1:
        dist.irecv(torch.ones(1), 0).get_future()
        raise LookupError("no such batch")
    dist.barrier()
except dist.DistBackendError as error:
    print(error, flush=True)
"""
        )
        command = [os.environ["WEFT_RUN"], "--clusters", "1,1", "--relay", "--keep-going", "--"]
        ran = subprocess.run(
            [*command, sys.executable, script], capture_output=True, text=True, timeout=120
        )
        self.assertEqual(ran.returncode, 1, ran.stderr)
        self.assertRegex(ran.stdout, r"rank 1 .* uncaught LookupError\('no such batch'\)")


if __name__ == "__main__":
    unittest.main(verbosity=2, warnings="ignore")
