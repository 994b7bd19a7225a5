/* Takes libjbig's place in the wheel. Debian's libtiff links to it, and it is under the GPL, which
 * the wheel is not. With this, a TIFF of that rare compression is refused. */

int jbg_dec_in(void)
{
    return -1;
}

const char *jbg_strerror(void)
{
    return "the wheel cannot read JBIG; install EMLIO from source";
}

static long nothing(void)
{
    return 0;
}

#define IDLE __attribute__((alias("nothing")))
IDLE long jbg_dec_init(void), jbg_dec_free(void), jbg_dec_getimage(void), jbg_dec_getsize(void),
    jbg_newlen(void), jbg_enc_init(void), jbg_enc_out(void), jbg_enc_free(void);
