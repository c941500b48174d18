/* How a channel gets its connection, by TCP or a Unix socket, and who is at the other end. */
#include "net/channel_state.h"

#include <unistd.h>

static bool is_same_user(int descriptor, pid_t *pid)
{
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    const bool is_known = getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    *pid = peer.pid;
    return is_known && peer.uid == geteuid();
}

static void on_connected(uv_connect_t *request, int result)
{
    channel *self = request->handle->data;
    if (result != 0) {
        channel_lose(self, uv_strerror(result));
    } else if (channel_is_usable(self)) {
        channel_start(self, true);
    }
}

/* A connected descriptor, or -1. libuv 1.44 cannot name an abstract socket itself. */
static int connect_unix(const endpoint *to)
{
    struct sockaddr_un address;
    const socklen_t size = endpoint_socket_address(to, &address);
    const int descriptor =
        to->socket[0] != '\0' ? socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) : -1;
    pid_t pid;
    if (descriptor >= 0 && (connect(descriptor, (struct sockaddr *)&address, size) != 0 ||
                            !is_same_user(descriptor, &pid))) {
        close(descriptor);
        return -1;
    }
    return descriptor;
}

muster_status channel_dial(uv_loop_t *loop, const endpoint *to, const channel_rules *rules,
                           void *user, channel **out, muster_error *error)
{
    const int descriptor = connect_unix(to);
    if (channel_create(loop, descriptor >= 0, rules, out, error) != MUSTER_OK) {
        close(descriptor);
        return MUSTER_NO_MEMORY;
    }
    channel *self = *out;
    self->user = user;
    self->peer = endpoint_format(to);
    struct sockaddr_storage address;
    muster_error why;
    if (descriptor >= 0) {
        uv_pipe_open(&self->io.pipe, descriptor);
        channel_start(self, true);
    } else if (to->port == 0) {
        channel_lose(self, "nothing of this user's listens there on this host");
    } else if (endpoint_resolve(to, &address, &why) != MUSTER_OK) {
        channel_lose(self, why.text);
    } else {
        const int result = uv_tcp_connect(&self->connecting, &self->io.tcp,
                                          (struct sockaddr *)&address, on_connected);
        if (result != 0) {
            channel_lose(self, uv_strerror(result));
        }
    }
    return MUSTER_OK;
}

muster_status channel_accept(uv_stream_t *server, const channel_rules *rules, channel **out,
                             muster_error *error)
{
    TRY(channel_create(server->loop, server->type == UV_NAMED_PIPE, rules, out, error));
    channel *self = *out;
    int descriptor = -1;
    if (uv_accept(server, &self->io.stream) != 0 || uv_fileno(&self->io.handle, &descriptor) != 0) {
        channel_lose(self, "its connection closed");
        return MUSTER_OK;
    }
    pid_t pid;
    if (!channel_is_unix(self)) {
        struct sockaddr_storage address = {0};
        uv_tcp_getpeername(&self->io.tcp, (struct sockaddr *)&address, &(int){sizeof address});
        const endpoint from = endpoint_of(&address);
        self->peer =
            from.port != 0 ? endpoint_format(&from) : (endpoint_text){"an unknown address"};
    } else {
        const bool is_ours = is_same_user(descriptor, &pid);
        text_append(self->peer.text, sizeof self->peer.text, "process %d", (int)pid);
        if (!is_ours) {
            channel_lose(self, "it belongs to another user");
            return MUSTER_OK;
        }
    }
    channel_start(self, false);
    return MUSTER_OK;
}

bool channel_is_remote(const channel *self, endpoint *near_end)
{
    struct sockaddr_storage address;
    if (channel_is_unix(self) || uv_tcp_getsockname(&self->io.tcp, (struct sockaddr *)&address,
                                                    &(int){sizeof address}) != 0) {
        return false;
    }
    *near_end = endpoint_of(&address);
    return !address_is_loopback(&address);
}
