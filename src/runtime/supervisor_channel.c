#include "runtime/supervisor_channel.h"

#include "net/address.h"
#include "net/key.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

supervisor_channel supervisor_channel_open(void)
{
    supervisor_channel self = {.descriptor = -1};
    const char *setting = getenv(SUPERVISOR_VARIABLE);
    const char *colon = setting != NULL ? strchr(setting, ':') : NULL;
    if (colon == NULL || strlen(colon + 1) != sizeof self.ticket) {
        return self;
    }
    endpoint place = {.port = 0};
    struct sockaddr_un address;
    snprintf(place.socket, sizeof place.socket, "%.*s", (int)(colon - setting), setting);
    memcpy(self.ticket, colon + 1, sizeof self.ticket);
    const socklen_t size = endpoint_socket_address(&place, &address);
    self.descriptor = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (self.descriptor >= 0 && connect(self.descriptor, (struct sockaddr *)&address, size) != 0) {
        supervisor_channel_close(&self);
    }
    return self;
}

bool supervisor_channel_send(const supervisor_channel *self, report_kind kind, muster_status status,
                             const char *text)
{
    if (self->descriptor < 0) {
        return true;
    }
    report sent = {.kind = kind, .status = status};
    memcpy(sent.ticket, self->ticket, sizeof sent.ticket);
    snprintf(sent.text.text, sizeof sent.text.text, "%s", text);
    /* Pings, notes and warnings come from the threads that send heartbeats, so they are dropped
     * rather than block. Every other kind must arrive, and those threads send one only when the run
     * is over for them. */
    const int flags = MSG_NOSIGNAL | (kind <= REPORT_WARNING ? MSG_DONTWAIT : 0);
    while (send(self->descriptor, &sent, sizeof sent, flags) < 0) {
        if (errno != EINTR) {
            return errno != ECONNREFUSED && errno != ENOTCONN;
        }
    }
    return true;
}

void supervisor_channel_close(supervisor_channel *self)
{
    if (self->descriptor >= 0) {
        close(self->descriptor);
    }
    self->descriptor = -1;
}

muster_status supervisor_channel_listen(int *descriptor, short_text *name, muster_error *error)
{
    endpoint place = {.port = 0};
    struct sockaddr_un address;
    snprintf(place.socket, sizeof place.socket, "muster-%s", random_name().text);
    *name = text_format("%s", place.socket);
    const socklen_t size = endpoint_socket_address(&place, &address);
    *descriptor = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return *descriptor >= 0 && bind(*descriptor, (struct sockaddr *)&address, size) == 0
               ? MUSTER_OK
               : FAIL_SYSTEM(error, "listen on", "a Unix socket");
}

bool supervisor_channel_receive(int descriptor, report *out)
{
    *out = (report){.kind = REPORT_ALIVE};
    if (recv(descriptor, out, sizeof *out - 1, 0) < 0) {
        return false;
    }
    out->text.text[sizeof out->text.text - 1] = '\0';
    return true;
}
